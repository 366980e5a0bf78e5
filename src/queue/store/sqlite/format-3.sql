ALTER TABLE queues ADD COLUMN paused INTEGER NOT NULL DEFAULT 0;
ALTER TABLE queues ADD COLUMN max_dead INTEGER;                         -- the bound last given
ALTER TABLE queues ADD COLUMN last_receipt INTEGER NOT NULL DEFAULT 0;
ALTER TABLE queues ADD COLUMN guest_commits INTEGER NOT NULL DEFAULT 0; -- tells the owner of changes

ALTER TABLE messages ADD COLUMN receipt INTEGER; -- of its lease
ALTER TABLE messages ADD COLUMN lapse INTEGER;   -- the wait after its lease lapses; -1 if it then dies
ALTER TABLE messages ADD COLUMN planned INTEGER; -- in a series: 1 once it has its slot, 0 until then
ALTER TABLE messages ADD COLUMN slot INTEGER;
ALTER TABLE messages ADD COLUMN headers TEXT;    -- each name and value as length:text

ALTER TABLE dead_letters ADD COLUMN slot INTEGER;
ALTER TABLE dead_letters ADD COLUMN headers TEXT;

CREATE TABLE series (
    queue     INTEGER NOT NULL,
    id        INTEGER NOT NULL, -- messages.id of the present occurrence
    schedule  TEXT NOT NULL,
    remaining INTEGER,          -- occurrences after this one; NULL for no end
    ended     INTEGER,          -- until it is planned: when the one before it ended
    start     INTEGER,          -- the first slot of a schedule that was set during a lease
    PRIMARY KEY (queue, id)
) WITHOUT ROWID;
