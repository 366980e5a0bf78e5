ALTER TABLE queues ADD COLUMN book TEXT; -- totals, limits and the history's settings, as name=number

ALTER TABLE messages ADD COLUMN sent INTEGER;
ALTER TABLE messages ADD COLUMN first_due INTEGER; -- once it has been put off
ALTER TABLE messages ADD COLUMN failures TEXT;     -- attempt, time, process and error, each as length:text
ALTER TABLE messages ADD COLUMN resent_from INTEGER;
ALTER TABLE messages ADD COLUMN grp TEXT;
ALTER TABLE messages ADD COLUMN chain TEXT;
ALTER TABLE messages ADD COLUMN marks INTEGER;     -- while bit 2 or 4 is set, it is held, and 2^60 is added to due
ALTER TABLE messages ADD COLUMN process TEXT;      -- that has its lease

ALTER TABLE dead_letters ADD COLUMN sent INTEGER;
ALTER TABLE dead_letters ADD COLUMN first_due INTEGER;
ALTER TABLE dead_letters ADD COLUMN failures TEXT;
ALTER TABLE dead_letters ADD COLUMN resent_from INTEGER;
ALTER TABLE dead_letters ADD COLUMN grp TEXT;
ALTER TABLE dead_letters ADD COLUMN chain TEXT;

CREATE TABLE lines (
    queue INTEGER NOT NULL,
    kind  INTEGER NOT NULL,                        -- 0: held by a group; 1: in a chain; 2: put off
    name  TEXT NOT NULL,
    time  INTEGER NOT NULL,
    id    INTEGER NOT NULL,                        -- messages.id
    PRIMARY KEY (queue, kind, name, time, id)
) WITHOUT ROWID;
