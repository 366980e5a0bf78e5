CREATE TABLE gates (                               -- one for each group
    queue       INTEGER NOT NULL,
    name        TEXT NOT NULL,
    state       TEXT NOT NULL,                     -- its counts, limit and pace, as name=number
    turn_time   INTEGER,                           -- when a receiver must next come to it
    turn_number INTEGER,
    PRIMARY KEY (queue, name)
) WITHOUT ROWID;
CREATE INDEX gates_by_turn ON gates (queue, turn_time, turn_number) WHERE turn_time IS NOT NULL;

CREATE TABLE finished (
    id           INTEGER PRIMARY KEY,              -- the id that the message had
    queue        INTEGER NOT NULL,
    number       INTEGER NOT NULL,                 -- from 1, in the order of ending
    ending       TEXT NOT NULL,
    ended        INTEGER NOT NULL,
    due          INTEGER NOT NULL,
    attempts     INTEGER NOT NULL,
    time_to_live INTEGER,
    key          TEXT,
    last_error   TEXT,
    slot         INTEGER,
    headers      TEXT,
    sent         INTEGER,
    first_due    INTEGER,
    failures     TEXT,
    resent_from  INTEGER,
    grp          TEXT,
    chain        TEXT,
    payload      BLOB NOT NULL
);
CREATE UNIQUE INDEX finished_by_number ON finished (queue, number);
CREATE INDEX finished_by_key ON finished (queue, key, number) WHERE key IS NOT NULL;

CREATE TABLE consumers (
    queue       INTEGER NOT NULL,
    id          INTEGER NOT NULL,
    process     TEXT NOT NULL,
    concurrency INTEGER NOT NULL,
    seen        INTEGER NOT NULL,
    PRIMARY KEY (queue, id)
) WITHOUT ROWID;

CREATE TABLE mementos (                            -- how far a move into the queue has come
    queue   INTEGER PRIMARY KEY,
    memento TEXT NOT NULL
);
