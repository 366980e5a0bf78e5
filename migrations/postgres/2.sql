-- From this version on, each release installs its own functions. Those of version 1 stay, and so its
-- processes are still served.

CREATE OR REPLACE FUNCTION tickwheel.version() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 2';

CREATE OR REPLACE FUNCTION tickwheel.serves(client_version integer) RETURNS boolean LANGUAGE sql STABLE
AS 'SELECT tickwheel.version() = 2 AND client_version IN (1, 2)';

-- When this server started, in microseconds. It differs after a failover or a restore.
CREATE FUNCTION tickwheel.started() RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint $$;

-- The start of the server that has last given out ids. It is a sequence so that every transaction sees
-- a change at once, and no rollback undoes it.
CREATE SEQUENCE tickwheel.era;
SELECT setval('tickwheel.era', tickwheel.started());

-- A queue's length is its tally plus its changes. A writer only adds a row to `changes`, so it waits for
-- nobody. Triggers do that, because the functions of version 1 know nothing of it.
CREATE TABLE tickwheel.changes (
  written bigint NOT NULL DEFAULT tickwheel.xid(),
  change bigint NOT NULL,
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
  written bigint NOT NULL,
  -- In this era, no change is left of the transactions below `next_xid`, but for the `pending` ones.
  -- That spares a reader the dead rows.
  era bigint NOT NULL,
  next_xid bigint NOT NULL,
  pending bigint[] NOT NULL,
  PRIMARY KEY (queue, revision)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false);

CREATE FUNCTION tickwheel.tally(its_queue bytea) RETURNS SETOF tickwheel.tallies LANGUAGE sql STABLE
AS 'SELECT * FROM tickwheel.tallies WHERE queue = its_queue ORDER BY revision DESC LIMIT 1';

-- A queue's changes, given its tally.
CREATE FUNCTION tickwheel.unfolded(its_queue bytea, t tickwheel.tallies)
RETURNS TABLE (place tid, change bigint) LANGUAGE sql STABLE AS $$
  SELECT c.* FROM (
    SELECT xid, xid FROM unnest(CASE WHEN t.era = tickwheel.started() THEN t.pending END) xid
    WHERE xid::text::xid8 = pg_current_xact_id_if_assigned()
       OR pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot())
    UNION ALL
    SELECT CASE WHEN t.era = tickwheel.started() THEN t.next_xid ELSE 0 END, 9223372036854775807
  ) span(low, high), LATERAL (
    SELECT ctid, change FROM tickwheel.changes
    WHERE queue = its_queue AND written BETWEEN low AND high OFFSET 0
  ) c
$$;

-- Moves a queue's changes into its tally, unless another transaction is doing so. If it `counts`, it
-- takes the length from the messages themselves.
CREATE FUNCTION tickwheel.fold(its_queue bytea, counts boolean) RETURNS void LANGUAGE plpgsql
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
  IF t.written = own AND NOT counts THEN
    RETURN;
  END IF;
  -- One statement, so that the changes, the messages and the snapshot agree.
  WITH folded AS (
    DELETE FROM tickwheel.changes
    WHERE ctid = ANY (ARRAY(SELECT place FROM tickwheel.unfolded(its_queue, t))) RETURNING change
  ), earlier AS (
    DELETE FROM tickwheel.tallies WHERE queue = its_queue AND revision = t.revision
  )
  INSERT INTO tickwheel.tallies
  SELECT its_queue, coalesce(t.revision + 1, 0),
         CASE WHEN counts THEN (SELECT count(*) FROM tickwheel.messages WHERE queue = its_queue AND written > 0)
              ELSE t.live + (SELECT coalesce(sum(change), 0) FROM folded) END,
         own, tickwheel.started(), next_xid,
         -- This transaction may change more, and its own snapshot does not list it.
         ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint
               UNION ALL SELECT own WHERE own < next_xid)
  FROM CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) next_xid;
END $$;

CREATE FUNCTION tickwheel.note_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_OP = 'INSERT' THEN
    INSERT INTO tickwheel.changes (change, queue) SELECT count(*), queue FROM added GROUP BY queue;
  ELSIF TG_OP = 'DELETE' THEN
    INSERT INTO tickwheel.changes (change, queue) SELECT -count(*), queue FROM removed GROUP BY queue;
  ELSE
    DELETE FROM tickwheel.tallies;
  END IF;
  RETURN NULL;
END $$;

CREATE TRIGGER note_added AFTER INSERT ON tickwheel.messages REFERENCING NEW TABLE AS added
EXECUTE FUNCTION tickwheel.note_change();
CREATE TRIGGER note_removed AFTER DELETE ON tickwheel.messages REFERENCING OLD TABLE AS removed
EXECUTE FUNCTION tickwheel.note_change();
CREATE TRIGGER note_truncated AFTER TRUNCATE ON tickwheel.messages
EXECUTE FUNCTION tickwheel.note_change();

CREATE FUNCTION tickwheel.fold_at_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  -- An older snapshot may not see the latest tally.
  IF current_setting('transaction_isolation') = 'read committed' THEN
    PERFORM tickwheel.fold(NEW.queue, false);
  END IF;
  RETURN NULL;
END $$;

-- One writer in 64 folds, so changes do not pile up where nobody asks for the length.
CREATE CONSTRAINT TRIGGER fold AFTER INSERT ON tickwheel.changes DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (hashint8(NEW.written) & 63 = 0) EXECUTE FUNCTION tickwheel.fold_at_commit();
