-- Times are milliseconds since the Unix epoch.

CREATE TABLE queues (
    id           INTEGER PRIMARY KEY,
    name         TEXT NOT NULL UNIQUE,
    waiting      INTEGER NOT NULL DEFAULT 0, -- messages that are delayed or ready
    leased       INTEGER NOT NULL DEFAULT 0,
    dead         INTEGER NOT NULL DEFAULT 0,
    dead_dropped INTEGER NOT NULL DEFAULT 0,
    last_id      INTEGER NOT NULL DEFAULT 0, -- the next message's id is above that of every queue
    last_death   INTEGER NOT NULL DEFAULT 0  -- the number of the latest dead letter
);

CREATE TABLE messages (
    id           INTEGER PRIMARY KEY,
    queue        INTEGER NOT NULL,           -- queues.id
    due          INTEGER NOT NULL CHECK (typeof(due) = 'integer'),
    attempts     INTEGER NOT NULL DEFAULT 0, -- deliveries, one that is under way included
    leased_until INTEGER,                    -- NULL while it waits
    expires      INTEGER,                    -- NULL for never
    time_to_live INTEGER,                    -- in milliseconds
    key          TEXT,
    last_error   TEXT,
    payload      BLOB NOT NULL
);
CREATE INDEX messages_by_due ON messages (queue, due) WHERE leased_until IS NULL;
CREATE UNIQUE INDEX messages_by_key ON messages (queue, key) WHERE key IS NOT NULL;
CREATE INDEX messages_by_alarm ON messages (queue, coalesce(leased_until, expires))
    WHERE coalesce(leased_until, expires) IS NOT NULL;

CREATE TABLE dead_letters (
    id           INTEGER PRIMARY KEY,        -- the id that the message had
    queue        INTEGER NOT NULL,
    number       INTEGER NOT NULL,           -- from 1, in the order of death
    reason       TEXT NOT NULL,
    died         INTEGER NOT NULL,
    due          INTEGER NOT NULL,
    attempts     INTEGER NOT NULL,
    time_to_live INTEGER,
    key          TEXT,
    last_error   TEXT,
    payload      BLOB NOT NULL
);
CREATE UNIQUE INDEX dead_letters_by_number ON dead_letters (queue, number);
