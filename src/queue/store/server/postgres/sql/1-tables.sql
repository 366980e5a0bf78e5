-- The schema `tickwheel`. Run all of it in one transaction.
--
-- Times are milliseconds since the Unix epoch, on the server's clock. Names, keys and errors may hold
-- NUL, so they are UTF-8 in `bytea`.

DO $$ BEGIN
  -- `IF NOT EXISTS` would need the right to create it even where it exists.
  IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'tickwheel') THEN
    CREATE SCHEMA tickwheel;
  END IF;
END $$;

-- Not IMMUTABLE, or an open connection would keep the old value after an upgrade.
CREATE FUNCTION tickwheel.version() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 1';

-- Whether a client that was written for this version may work here. The schema decides, so that a later
-- one can go on serving older processes during a rolling deploy.
CREATE FUNCTION tickwheel.serves(client_version integer) RETURNS boolean LANGUAGE sql STABLE
AS 'SELECT client_version = tickwheel.version()';

-- The one reading of the time, in microseconds.
CREATE FUNCTION tickwheel.clock() RETURNS bigint LANGUAGE sql
AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint';

-- The last millisecond of the year 9999.
CREATE FUNCTION tickwheel.never() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 253402300799999';

-- A time no later than `never`. NULL stays NULL, which is why this is `int8smaller` and not `least`.
-- `int8larger` stands for `greatest` elsewhere for the same reason.
CREATE FUNCTION tickwheel.capped(millis bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT int8smaller(millis, tickwheel.never())';

-- The time after a delay, rounded up. With no delay it is rounded down, and so has come.
CREATE FUNCTION tickwheel.after(clock bigint, micros bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT tickwheel.capped((clock + micros + CASE micros WHEN 0 THEN 0 ELSE 999 END) / 1000)';

CREATE FUNCTION tickwheel.xid() RETURNS bigint LANGUAGE sql STABLE
AS 'SELECT pg_current_xact_id()::text::bigint';

-- A queue needs no row here to have messages.
CREATE TABLE tickwheel.queues (
  queue bytea PRIMARY KEY,
  paused boolean NOT NULL DEFAULT false,
  max_dead bigint
);

CREATE SEQUENCE tickwheel.ids;

CREATE TABLE tickwheel.messages (
  id bigint PRIMARY KEY,
  -- The transaction that last set one of its times. See `tickwheel.bookmark`.
  written bigint NOT NULL DEFAULT tickwheel.xid(),
  due bigint NOT NULL,
  attempts bigint NOT NULL DEFAULT 0,
  time_to_live bigint,
  expires bigint,
  -- While it is leased. `lapse` is the wait that follows the end of the lease, or NULL for death.
  lease_end bigint,
  receipt bigint,
  lapse bigint,
  -- In a series. Until a client has planned this occurrence, `ended` is when the last one ended.
  slot bigint,
  remaining bigint,
  ended bigint,
  start bigint,
  -- False once `tickwheel.send` has found its life over, and has given its key to a new message.
  holds_key boolean NOT NULL DEFAULT true,
  -- Whether `tickwheel.send` wrote it, which makes it notify at the commit.
  from_sql boolean NOT NULL DEFAULT false,
  queue bytea NOT NULL,
  key bytea,
  schedule bytea,
  headers bytea,
  error bytea,
  payload bytea NOT NULL
) WITH (
  -- Each message leaves two dead rows, so vacuum early and at full speed. Truncating would lock the
  -- table, to give back room that is soon needed again.
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000,
  autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false
);

-- Each index is partial on its own column, so the planner can use it only for the query that it is
-- meant for. It cannot choose well, because a queue's statistics are soon out of date.
CREATE INDEX waiting ON tickwheel.messages (queue, due, id)
WHERE lease_end IS NULL AND due IS NOT NULL;
CREATE INDEX expiring ON tickwheel.messages (queue, expires, id)
WHERE lease_end IS NULL AND expires IS NOT NULL;
CREATE INDEX leased ON tickwheel.messages (queue, lease_end, id) WHERE lease_end IS NOT NULL;
CREATE INDEX series ON tickwheel.messages (queue, id) WHERE schedule IS NOT NULL;
CREATE INDEX written ON tickwheel.messages (queue, written) WHERE written IS NOT NULL;
CREATE UNIQUE INDEX keyed ON tickwheel.messages (queue, key) WHERE key IS NOT NULL AND holds_key;

CREATE TABLE tickwheel.dead_letters (
  id bigint PRIMARY KEY,
  rank bigint NOT NULL,
  died bigint NOT NULL,
  due bigint NOT NULL,
  attempts bigint NOT NULL,
  time_to_live bigint,
  slot bigint,
  reason text NOT NULL,
  queue bytea NOT NULL,
  key bytea,
  headers bytea,
  error bytea,
  payload bytea NOT NULL
) WITH (vacuum_truncate = false, toast.vacuum_truncate = false);

CREATE INDEX ranked ON tickwheel.dead_letters (queue, rank) WHERE rank IS NOT NULL;

-- A death takes its rank from its queue's row, under a lock that lasts until the commit. So ranks are in
-- the order of commits, and a watch that has read one has missed none before it.
CREATE TABLE tickwheel.graveyards (
  queue bytea,
  last_rank bigint NOT NULL,
  letters bigint NOT NULL,
  dropped bigint NOT NULL DEFAULT 0,
  dropped_rank bigint NOT NULL DEFAULT 0,
  -- Rises with each update, so that the index leads to the live row before the dead ones that an old
  -- snapshot keeps.
  revision bigint NOT NULL DEFAULT 0,
  PRIMARY KEY (queue, revision)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false);

-- What each client's latest run answered, in case the reply was lost. Every run has a new row: the
-- versions of a single one would pile up behind an old snapshot, and each run would read them all.
CREATE TABLE tickwheel.memos (
  client bigint,
  serial bigint,
  keep_until bigint NOT NULL,
  answers text[] NOT NULL,
  PRIMARY KEY (client, serial)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false);

ALTER TABLE tickwheel.memos ALTER answers SET STORAGE EXTERNAL;

CREATE FUNCTION tickwheel.queue_names() RETURNS SETOF bytea LANGUAGE sql STABLE AS $$
  WITH RECURSIVE names(queue) AS (
    SELECT ''::bytea
    UNION ALL
    SELECT (SELECT m.queue FROM tickwheel.messages m
            WHERE m.queue > names.queue AND m.written > 0 ORDER BY m.queue LIMIT 1)
    FROM names WHERE names.queue IS NOT NULL
  )
  SELECT queue FROM names WHERE queue > '' UNION SELECT queue FROM tickwheel.queues ORDER BY 1
$$;
