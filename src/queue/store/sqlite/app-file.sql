CREATE TABLE tickwheel_format (version INTEGER NOT NULL);
INSERT INTO tickwheel_format VALUES (0);

-- It has a row only while a call runs in one of the application's transactions.
CREATE TABLE tickwheel_unfinished (
    id   INTEGER PRIMARY KEY,
    lack INTEGER NOT NULL REFERENCES tickwheel_unfinished DEFERRABLE INITIALLY DEFERRED
);
