-- From this version on, each release installs its own functions. Those of version 1 stay, and so its
-- processes are still served. Nothing here reads the messages, so all new indexes are on new tables.

CREATE TYPE tickwheel.failure AS (attempt bigint, at bigint, process bytea, error bytea);

ALTER TABLE tickwheel.messages
  ADD sent bigint,
  -- Once a retry or a postponement has given it another due time.
  ADD first_due bigint,
  ADD resent_from bigint,
  -- True once it has been delivered, if it has a chain.
  ADD has_turn boolean,
  -- True if a caller's transaction has evicted it. It then expires, and its letter has the true reason.
  ADD evicted boolean,
  -- 'chain' or 'group' while it is set aside to wait for that. Then `due` is raised by `tickwheel.aside()`.
  ADD parked text,
  ADD group_name bytea,
  ADD chain bytea,
  ADD leased_by bytea,
  ADD failures tickwheel.failure[];

ALTER TABLE tickwheel.dead_letters
  ADD sent bigint, ADD first_due bigint, ADD resent_from bigint,
  ADD group_name bytea, ADD chain bytea, ADD failures tickwheel.failure[];

ALTER TABLE tickwheel.queues
  -- How long a finished message is kept, and how many are.
  ADD history bigint,
  ADD max_history bigint,
  -- Whether it has a row in `books`.
  ADD has_gates boolean NOT NULL DEFAULT false,
  -- Whether it has used something that the functions of version 1 would not honour.
  ADD has_outgrown_1 boolean NOT NULL DEFAULT false,
  -- What an import has left with it.
  ADD memento bytea;

CREATE OR REPLACE FUNCTION tickwheel.version() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 2';

-- When this server started, in microseconds. It differs after a failover or a restore.
CREATE FUNCTION tickwheel.started() RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint $$;

-- The start of the server that has last given out ids. It is a sequence so that every transaction sees
-- a change at once, and no rollback undoes it.
CREATE SEQUENCE tickwheel.era;
SELECT setval('tickwheel.era', tickwheel.started());

-- The transactions whose rows a reader has yet to see, given that in this era it has dealt with all below
-- `next_xid` but the `pending` ones. Reading only those spares it the dead rows.
CREATE FUNCTION tickwheel.unseen(era bigint, next_xid bigint, pending bigint[])
RETURNS TABLE (low bigint, high bigint) LANGUAGE sql STABLE AS $$
  SELECT xid, xid FROM unnest(CASE WHEN era = tickwheel.started() THEN pending END) xid
  WHERE xid::text::xid8 = pg_current_xact_id_if_assigned()
     OR pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot())
  UNION ALL
  SELECT CASE WHEN era = tickwheel.started() THEN next_xid ELSE 0 END, 9223372036854775807
$$;

-- Counts
--
-- Each count of a queue is its tally plus its changes. A writer only adds a row to `changes`, so it waits
-- for nobody.

CREATE TABLE tickwheel.changes (
  written bigint NOT NULL DEFAULT tickwheel.xid(),
  -- What is added to `live` is also added to `sent`.
  live bigint, retrying bigint, acknowledged bigint, failed bigint, died bigint, finished bigint,
  queue bytea NOT NULL
) WITH (autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

CREATE INDEX changed ON tickwheel.changes (queue, written);
-- A table with no key needs this, or a publication that takes it in would refuse every DELETE.
ALTER TABLE tickwheel.changes REPLICA IDENTITY FULL;

CREATE TABLE tickwheel.tallies (
  queue bytea,
  -- As in `graveyards`.
  revision bigint,
  -- NULL until somebody has needed the length, and has counted the messages.
  live bigint,
  retrying bigint, sent bigint, acknowledged bigint, failed bigint, died bigint,
  -- The queue's rows in `history`.
  finished bigint,
  written bigint NOT NULL,
  -- See `tickwheel.unseen`.
  era bigint NOT NULL, next_xid bigint NOT NULL, pending bigint[] NOT NULL,
  PRIMARY KEY (queue, revision)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false);

CREATE FUNCTION tickwheel.tally(its_queue bytea) RETURNS SETOF tickwheel.tallies LANGUAGE sql STABLE
AS 'SELECT * FROM tickwheel.tallies WHERE queue = its_queue ORDER BY revision DESC LIMIT 1';

-- A queue's counts, given its tally, and the changes that they take in.
CREATE FUNCTION tickwheel.counts(its_queue bytea, t tickwheel.tallies) RETURNS TABLE (
  live bigint, retrying bigint, sent bigint, acknowledged bigint, failed bigint, died bigint, finished bigint,
  changes tid[]
) LANGUAGE sql STABLE AS $$
  SELECT t.live + coalesce(sum(live), 0)::bigint,
         coalesce(t.retrying, 0) + coalesce(sum(retrying), 0)::bigint,
         coalesce(t.sent, 0) + coalesce(sum(greatest(live, 0)), 0)::bigint,
         coalesce(t.acknowledged, 0) + coalesce(sum(acknowledged), 0)::bigint,
         coalesce(t.failed, 0) + coalesce(sum(failed), 0)::bigint,
         coalesce(t.died, 0) + coalesce(sum(died), 0)::bigint,
         coalesce(t.finished, 0) + coalesce(sum(finished), 0)::bigint,
         array_agg(place)
  FROM tickwheel.unseen(t.era, t.next_xid, t.pending), LATERAL (
    SELECT ctid AS place, * FROM tickwheel.changes
    WHERE queue = its_queue AND written BETWEEN low AND high OFFSET 0
  ) c
$$;

-- Moves a queue's changes into its tally, unless another transaction is doing so. If it `recounts`, it
-- goes by the messages themselves.
CREATE FUNCTION tickwheel.fold(its_queue bytea, recounts boolean) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  t tickwheel.tallies;
  own bigint;
BEGIN
  IF NOT pg_try_advisory_xact_lock(hashtextextended(tickwheel.channel(its_queue), 2)) THEN
    RETURN;
  END IF;
  own := tickwheel.xid();
  SELECT * INTO t FROM tickwheel.tally(its_queue);
  IF t.written = own AND NOT recounts THEN
    RETURN;
  END IF;
  -- One statement, so that the changes, the messages and the snapshot agree.
  WITH sums AS (
    SELECT * FROM tickwheel.counts(its_queue, t)
  ), folded AS (
    DELETE FROM tickwheel.changes WHERE ctid = ANY ((SELECT changes FROM sums)::tid[])
  ), earlier AS (
    DELETE FROM tickwheel.tallies WHERE queue = its_queue AND revision = t.revision
  )
  INSERT INTO tickwheel.tallies
  SELECT its_queue, coalesce(t.revision + 1, 0),
         coalesce(counted.live, sums.live), coalesce(counted.retrying, sums.retrying),
         sent, acknowledged, failed, died, finished, own, tickwheel.started(), next_xid,
         -- This transaction may change more, and its own snapshot does not list it.
         ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint
               UNION ALL SELECT own WHERE own < next_xid)
  FROM CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) next_xid, sums LEFT JOIN (
    SELECT count(*) AS live, count(failures) AS retrying FROM tickwheel.messages
    WHERE recounts AND queue = its_queue AND written > 0
  ) counted ON recounts;
END $$;

CREATE FUNCTION tickwheel.fold_at_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  -- An older snapshot may not see the latest tally.
  IF current_setting('transaction_isolation') = 'read committed' THEN
    PERFORM tickwheel.fold(NEW.queue, false);
  END IF;
  RETURN NULL;
END $$;

-- One writer in 64 folds, so changes do not pile up where nobody asks for the counts.
CREATE CONSTRAINT TRIGGER fold AFTER INSERT ON tickwheel.changes DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (hashint8(NEW.written) & 63 = 0) EXECUTE FUNCTION tickwheel.fold_at_commit();

-- Lines
--
-- These are the further indexes on messages. Only the transaction that has a message locked changes its rows.

CREATE TABLE tickwheel.lines (
  place bigint,
  id bigint,
  queue bytea,
  -- 'chain' has all of a chain by due time, but at 0 the one that has the turn. 'group' has those that are
  -- parked at a group. 'returned' has no name, and has those that have been put off, by their first due time.
  kind text COLLATE "C",
  name bytea,
  PRIMARY KEY (queue, kind, name, place, id)
) WITH (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000,
  autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);

-- With this added to its due time, a parked message lies beyond `never` in the index of those that wait.
CREATE FUNCTION tickwheel.aside() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 1000000000000000';

CREATE FUNCTION tickwheel.true_due(due bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT due % tickwheel.aside()';

-- The rows that a message has.
CREATE FUNCTION tickwheel.lines_of(
  queue bytea, id bigint, due bigint, first_due bigint, has_turn boolean, parked text, group_name bytea, chain bytea
) RETURNS SETOF tickwheel.lines LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN has_turn THEN 0 ELSE greatest(tickwheel.true_due(due), 1) END, id, queue, 'chain', chain
  WHERE chain IS NOT NULL
  UNION ALL SELECT tickwheel.true_due(due), id, queue, 'group', group_name WHERE parked = 'group'
  UNION ALL SELECT first_due, id, queue, 'returned', '' WHERE first_due IS NOT NULL
$$;

CREATE FUNCTION tickwheel.unfile(gone tickwheel.lines[]) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
  DELETE FROM tickwheel.lines WHERE ctid = ANY (ARRAY(
    SELECT (SELECT ctid FROM tickwheel.lines l
            WHERE (l.queue, l.kind, l.name, l.place, l.id) = (g.queue, g.kind, g.name, g.place, g.id))
    FROM unnest(gone) g));
END $$;

-- Gates
--
-- Only the transaction that has a queue's lock 'gates' changes its book and its gates. All others leave
-- what they have done to its groups and chains in `shifts`, and so wait for nobody.

-- A limit as it was given, and then as `rules/gate.rs` applies it.
CREATE TYPE tickwheel.allowance AS (
  at_once bigint, count bigint, span bigint, places bigint, burst bigint, gap bigint
);

-- What a change to one message adds to the counts. If it names a chain, that may have a new first message.
CREATE TYPE tickwheel.shift AS (
  members integer, leases integer, at_group integer, at_chain integer, group_name bytea, chain bytea,
  -- The due time and the id of one that comes to its group's line.
  place bigint[]
);

-- For a message that stops being leased or parked, and with `members` of -1 also ends.
CREATE FUNCTION tickwheel.departure(members integer, lease_end bigint, parked text, group_name bytea, chain bytea)
RETURNS tickwheel.shift LANGUAGE sql IMMUTABLE AS $$
  SELECT (members, -(lease_end IS NOT NULL)::integer, -(parked IS NOT DISTINCT FROM 'group')::integer,
          -(parked IS NOT DISTINCT FROM 'chain')::integer, group_name, chain, NULL)::tickwheel.shift
$$;

CREATE TABLE tickwheel.shifts (
  written bigint NOT NULL DEFAULT tickwheel.xid(),
  queue bytea NOT NULL,
  shifts tickwheel.shift[] NOT NULL
) WITH (
  autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0,
  vacuum_truncate = false, toast.vacuum_truncate = false
);

CREATE INDEX shifted ON tickwheel.shifts (queue, written);
ALTER TABLE tickwheel.shifts REPLICA IDENTITY FULL, ALTER shifts SET STORAGE EXTERNAL;

-- A group. It has a row while it has members, a limit of its own, or a pace that still matters.
CREATE TABLE tickwheel.gates (
  members bigint NOT NULL DEFAULT 0,
  leases bigint NOT NULL DEFAULT 0,
  parked bigint NOT NULL DEFAULT 0,
  -- How many of those the book counts as held: all or none.
  held bigint NOT NULL DEFAULT 0,
  -- The `Pace` of `rules/gate.rs`.
  pace_last bigint NOT NULL DEFAULT 0, pace_used bigint NOT NULL DEFAULT 0,
  -- When it was last served, and a number that rises with each turn in its queue.
  served_at bigint NOT NULL DEFAULT 0, served_number bigint NOT NULL DEFAULT 0,
  -- While any are parked: its place among those that wait to be served.
  turn_at bigint, turn_number bigint,
  -- While it has only its pace left.
  forget_at bigint,
  queue bytea,
  name bytea,
  -- Nothing in its line is before this.
  floor bigint[],
  own_limit tickwheel.allowance,
  PRIMARY KEY (queue, name)
) WITH (
  fillfactor = 50, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000,
  autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);

CREATE INDEX in_turn ON tickwheel.gates (queue, turn_at, turn_number) WHERE turn_at IS NOT NULL;
CREATE INDEX resting ON tickwheel.gates (queue, forget_at) WHERE forget_at IS NOT NULL;

-- What the gates of a queue share.
CREATE TABLE tickwheel.books (
  queue bytea,
  -- As in `graveyards`.
  revision bigint DEFAULT 0,
  queue_limit tickwheel.allowance,
  pace_last bigint NOT NULL DEFAULT 0, pace_used bigint NOT NULL DEFAULT 0,
  group_limit tickwheel.allowance,
  -- The gates after this name have yet to learn of a new `group_limit`.
  review bytea,
  -- The parked messages, and those at groups that are shut.
  at_chains bigint NOT NULL DEFAULT 0, at_groups bigint NOT NULL DEFAULT 0, held bigint NOT NULL DEFAULT 0,
  last_number bigint NOT NULL DEFAULT 0,
  -- The messages that have no group take turns as one.
  plain_turn bigint[] NOT NULL DEFAULT '{0,0}',
  -- No gate has a turn before this, and none is to be forgotten before that.
  first_turn bigint[] NOT NULL DEFAULT '{0,0}', forgotten bigint NOT NULL DEFAULT 0,
  -- For `shifts`. See `tickwheel.unseen`.
  era bigint, next_xid bigint, pending bigint[],
  PRIMARY KEY (queue, revision)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false);

-- Triggers see to all that a message brings and takes along, for the functions of version 1 know nothing of it.

CREATE FUNCTION tickwheel.note_added() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO tickwheel.changes (live, retrying, queue)
  SELECT count(*), nullif(count(failures), 0), queue FROM added GROUP BY queue;
  PERFORM FROM added WHERE num_nonnulls(first_due, group_name, chain) > 0 LIMIT 1;
  IF FOUND THEN
    INSERT INTO tickwheel.lines
    SELECT l.* FROM added m,
      tickwheel.lines_of(m.queue, m.id, m.due, m.first_due, m.has_turn, m.parked, m.group_name, m.chain) l;
    -- A row with no shifts still shows that the queue has chains.
    INSERT INTO tickwheel.shifts (queue, shifts)
    SELECT queue, coalesce(array_agg((1, 0, 0, 0, group_name, NULL, NULL)::tickwheel.shift)
                           FILTER (WHERE group_name IS NOT NULL), '{}')
    FROM added WHERE num_nonnulls(group_name, chain) > 0 GROUP BY queue;
  END IF;
  RETURN NULL;
END $$;

CREATE FUNCTION tickwheel.note_removed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO tickwheel.changes (live, retrying, queue)
  SELECT -count(*), -nullif(count(failures), 0), queue FROM removed GROUP BY queue;
  PERFORM FROM removed WHERE num_nonnulls(first_due, group_name, chain) > 0 LIMIT 1;
  IF FOUND THEN
    PERFORM tickwheel.unfile(array_agg(l)) FROM removed m,
      tickwheel.lines_of(m.queue, m.id, m.due, m.first_due, m.has_turn, m.parked, m.group_name, m.chain) l
    HAVING count(*) > 0;
    INSERT INTO tickwheel.shifts (queue, shifts)
    SELECT queue, array_agg(tickwheel.departure(-1, lease_end, parked, group_name, chain))
    FROM removed WHERE num_nonnulls(group_name, chain) > 0 GROUP BY queue;
  END IF;
  RETURN NULL;
END $$;

CREATE FUNCTION tickwheel.note_truncated() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  UPDATE tickwheel.tallies SET live = NULL;
  DELETE FROM tickwheel.lines;
  DELETE FROM tickwheel.shifts;
  DELETE FROM tickwheel.gates WHERE (own_limit).places IS NULL;
  UPDATE tickwheel.gates SET members = 0, leases = 0, parked = 0, held = 0, turn_at = NULL, turn_number = NULL;
  UPDATE tickwheel.books SET at_chains = 0, at_groups = 0, held = 0;
  RETURN NULL;
END $$;

CREATE TRIGGER note_added AFTER INSERT ON tickwheel.messages REFERENCING NEW TABLE AS added
EXECUTE FUNCTION tickwheel.note_added();
-- A statement that removes only plain messages may count them itself, which is quicker.
CREATE TRIGGER note_removed AFTER DELETE ON tickwheel.messages REFERENCING OLD TABLE AS removed
WHEN (current_setting('tickwheel.counts_itself', true) IS DISTINCT FROM 'on')
EXECUTE FUNCTION tickwheel.note_removed();
CREATE TRIGGER note_truncated AFTER TRUNCATE ON tickwheel.messages
EXECUTE FUNCTION tickwheel.note_truncated();

-- A caller's transaction that gives a message new times adds a row here and removes it again, and so notifies at
-- its commit as one that sends does. A trigger on `messages` would slow every lease.
CREATE TABLE tickwheel.moves (due bigint, expires bigint, queue bytea);
ALTER TABLE tickwheel.moves REPLICA IDENTITY FULL;

CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON tickwheel.moves DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION tickwheel.announce_at_commit();

-- The past, and who is there

CREATE SEQUENCE tickwheel.endings;

CREATE TABLE tickwheel.history (
  id bigint PRIMARY KEY,
  rank bigint NOT NULL DEFAULT nextval('tickwheel.endings'),
  ended bigint NOT NULL,
  due bigint NOT NULL,
  attempts bigint NOT NULL,
  sent bigint, first_due bigint, resent_from bigint, slot bigint,
  ending text NOT NULL,
  queue bytea NOT NULL,
  key bytea, group_name bytea, chain bytea, headers bytea, error bytea,
  failures tickwheel.failure[],
  payload bytea NOT NULL
) WITH (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000,
  autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false
);

-- They are partial for the same reason as those of `messages`.
CREATE INDEX finished ON tickwheel.history (queue, rank) WHERE ended IS NOT NULL;
CREATE INDEX finished_by_key ON tickwheel.history (queue, key, rank) WHERE key IS NOT NULL;

CREATE TABLE tickwheel.consumers (
  id bigint,
  concurrency bigint NOT NULL,
  last_seen bigint NOT NULL,
  queue bytea,
  process bytea NOT NULL,
  PRIMARY KEY (queue, id)
);

-- Processes of version 1

-- `send` gains arguments. What depends on the old one, such as a view, keeps that under this name.
ALTER FUNCTION tickwheel.send RENAME TO send_1;

-- Each of their runs ends with `announce`. If one has seen a message that it would not honour, then
-- this sees the queue's mark as well, and undoes the run.
ALTER FUNCTION tickwheel.announce RENAME TO announce_1;

CREATE FUNCTION tickwheel.announce(c tickwheel.client) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM tickwheel.queues WHERE queue = c.queue AND has_outgrown_1)
     OR EXISTS (SELECT FROM tickwheel.shifts WHERE queue = c.queue) THEN
    PERFORM pg_advisory_lock_shared(hashtext('tickwheel'), 1);
    RAISE 'this queue has groups, chains, limits or a history, which need a later release' USING ERRCODE = 'TW001';
  END IF;
  RETURN tickwheel.announce_1(c);
END $$;

-- After that error the process asks `serves`, without naming its queue. Only a lock of its session can
-- carry the refusal past the rollback. The question takes it away, for a pooler may pass the session on.
CREATE FUNCTION tickwheel.has_just_refused() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF NOT starts_with(current_query(), 'SELECT tickwheel.serves($1)') THEN
    RETURN false;
  END IF;
  RETURN coalesce((
    SELECT pg_advisory_unlock_shared(hashtext('tickwheel'), 1) FROM pg_locks
    WHERE (locktype, pid, classid, objid, objsubid) = ('advisory', pg_backend_pid(), hashtext('tickwheel')::oid, 1, 2)
  ), false);
END $$;

CREATE OR REPLACE FUNCTION tickwheel.serves(client_version integer) RETURNS boolean LANGUAGE sql AS $$
  SELECT tickwheel.version() = 2
     AND CASE client_version WHEN 2 THEN true WHEN 1 THEN NOT tickwheel.has_just_refused() ELSE false END
$$;
