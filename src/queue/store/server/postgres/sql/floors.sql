-- Finding what is due without reading dead rows. `private.bookmark` explains the floors.

-- Lowers the floors to all that has been written since they were last lowered.
CREATE FUNCTION private.lower_floors(c private.client, INOUT b private.bookmark)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  -- After so many writes it is quicker to start from the head.
  most CONSTANT integer := 10000;
  own bigint := pg_current_xact_id_if_assigned()::text;
  seen record;
BEGIN
  -- One statement, so that the snapshot is the one in which the rows are read.
  SELECT count(*) AS writes, min(id) AS id, min(lease_end) AS lease_end,
         min(due) FILTER (WHERE lease_end IS NULL) AS due,
         min(expires) FILTER (WHERE lease_end IS NULL) AS expires,
         pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS next_xid,
         ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint) AS pending
  INTO seen FROM (
    SELECT m.* FROM (
      -- A transaction that is still open may have written any number of rows, and none can be seen yet.
      SELECT xid, xid FROM unnest(array_remove(array_remove(b.pending, b.seen_xid), own) || own) xid
      WHERE xid = own OR pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot())
      UNION ALL SELECT b.next_xid, b.seen_xid - 1 WHERE b.seen_xid > b.next_xid
      UNION ALL SELECT greatest(b.next_xid, b.seen_xid + 1), pg_snapshot_xmax(pg_current_snapshot())::text::bigint - 1
      WHERE b.next_xid IS NOT NULL
    ) span(low, high), LATERAL (
      SELECT id, due, expires, lease_end FROM tickwheel.messages
      WHERE queue = c.queue AND written BETWEEN low AND high OFFSET 0
    ) m LIMIT most
  ) fresh;
  IF b.next_xid IS NULL OR seen.writes = most THEN
    b.waiting := '{0,0}';
    b.leased := '{0,0}';
    b.expiring := '{0,0}';
    b.oldest := 0;
  ELSE
    -- Where nothing was seen, the array holds a NULL. That sorts last, so the floor stays.
    b.waiting := least(b.waiting, ARRAY[seen.due, seen.id]);
    b.leased := least(b.leased, ARRAY[seen.lease_end, seen.id]);
    b.expiring := least(b.expiring, ARRAY[seen.expires, seen.id]);
    b.oldest := least(b.oldest, seen.id);
  END IF;
  b.next_xid := seen.next_xid;
  -- This transaction may write more, so it is pending too. Its own snapshot does not list it.
  b.pending := CASE WHEN own < seen.next_xid THEN seen.pending || own ELSE seen.pending END;
  b.lowered_at := c.now;
END $$;

-- Raises each floor to the first live message, but looks little further ahead than anybody sleeps. Most leases and
-- expiries are beyond that, and then their floors need a look only now and then.
CREATE FUNCTION private.raise_floors(c private.client, INOUT b private.bookmark)
LANGUAGE plpgsql AS $$
DECLARE
  horizon bigint := c.now + 2 * private.recheck();
  head bigint[];
BEGIN
  SELECT ARRAY[due, id] INTO head FROM tickwheel.messages
  WHERE queue = c.queue AND lease_end IS NULL AND due < horizon AND (due, id) >= (b.waiting[1], b.waiting[2])
  ORDER BY due, id LIMIT 1;
  b.waiting := coalesce(head, greatest(b.waiting, ARRAY[horizon, 0]));
  IF b.leased[1] < c.now + private.recheck() THEN
    SELECT ARRAY[lease_end, id] INTO head FROM tickwheel.messages
    WHERE queue = c.queue AND (lease_end, id) >= (b.leased[1], b.leased[2]) AND lease_end < horizon
    ORDER BY lease_end, id LIMIT 1;
    b.leased := coalesce(head, ARRAY[horizon, 0]);
  END IF;
  IF b.expiring[1] < c.now + private.recheck() THEN
    SELECT ARRAY[expires, id] INTO head FROM tickwheel.messages
    WHERE queue = c.queue AND lease_end IS NULL AND expires < horizon
      AND (expires, id) >= (b.expiring[1], b.expiring[2])
    ORDER BY expires, id LIMIT 1;
    b.expiring := coalesce(head, ARRAY[horizon, 0]);
  END IF;
END $$;

-- Writes up to `slice` lapses and expiries, in order of time, and leaves the floors lowered.
CREATE FUNCTION private.catch_up(c private.client, INOUT b private.bookmark, slice integer)
LANGUAGE plpgsql AS $$
DECLARE
  m record;
  bytes bigint := 0;
BEGIN
  b := private.lower_floors(c, b);
  b.overdue := 0;
  IF least(b.leased[1], b.expiring[1]) > c.now THEN
    RETURN;
  END IF;
  FOR m IN
    SELECT * FROM (
      SELECT lease_end AS at, id, octet_length(payload) AS size FROM tickwheel.messages
      WHERE queue = c.queue AND (lease_end, id) >= (b.leased[1], b.leased[2]) AND lease_end <= c.now
      ORDER BY lease_end, id LIMIT slice FOR UPDATE SKIP LOCKED) lapsed
    UNION ALL SELECT * FROM (
      SELECT expires, id, octet_length(payload) FROM tickwheel.messages
      WHERE queue = c.queue AND lease_end IS NULL AND expires <= c.now
        AND (expires, id) >= (b.expiring[1], b.expiring[2])
      ORDER BY expires, id LIMIT slice FOR UPDATE SKIP LOCKED) expired
    ORDER BY at, id LIMIT slice
  LOOP
    PERFORM private.bring_up_to_date(c, m.id);
    bytes := bytes + m.size;
    b.overdue := CASE WHEN bytes < c.max_bytes THEN b.overdue + 1 ELSE slice END;
    EXIT WHEN b.overdue = slice;
  END LOOP;
  b := private.raise_floors(c, private.lower_floors(c, b));
END $$;

-- When to look again, given the first time that the caller cares for. If that has come, another
-- transaction has the message locked, and its rollback would notify nobody.
CREATE FUNCTION private.next_look(now bigint, first bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT CASE WHEN first <= now THEN now + 100 ELSE least(first, now + private.recheck()) END';
