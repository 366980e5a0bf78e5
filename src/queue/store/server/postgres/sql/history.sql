-- The messages that have ended, and the consumers that are running.

-- Copies messages that are about to leave, which are named as for `leave`.
CREATE FUNCTION private.keep(c private.client, ids bigint[], receipts bigint[], how text, at bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  kept bigint;
BEGIN
  INSERT INTO tickwheel.history (
    id, ended, due, attempts, sent, first_due, resent_from, slot, ending, queue, key, group_name, chain,
    headers, error, failures, payload)
  SELECT id, at, tickwheel.true_due(due), attempts, sent, first_due, resent_from, slot, how, queue, key,
         group_name, chain, headers, error, failures, payload
  FROM tickwheel.messages
  WHERE id = ANY (ids)
    AND (receipts IS NULL OR private.is_held(receipt, lease_end, receipts[private.place(id, ids)], c.now))
  ORDER BY id FOR UPDATE;
  GET DIAGNOSTICS kept = ROW_COUNT;
  INSERT INTO tickwheel.changes (queue, finished) VALUES (c.queue, kept);
END $$;

-- The same for locked dead letters.
CREATE FUNCTION private.keep_letters(c private.client, letters bigint[], how text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  WITH kept AS (
    INSERT INTO tickwheel.history (
      id, ended, due, attempts, sent, first_due, resent_from, slot, ending, queue, key, group_name, chain,
      headers, error, failures, payload)
    SELECT id, c.now, due, attempts, sent, first_due, resent_from, slot, how, queue, key, group_name, chain,
           headers, error, failures, payload
    FROM tickwheel.dead_letters WHERE id = ANY (letters) ORDER BY id RETURNING 1
  )
  INSERT INTO tickwheel.changes (queue, finished) SELECT c.queue, count(*) FROM kept;
END $$;

CREATE FUNCTION private.set_history(c private.client, s private.step) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO tickwheel.queues AS q (queue, history, max_history, has_outgrown_1)
  VALUES (c.queue, s.span, s.max_history, s.span > 0 IS TRUE)
  ON CONFLICT (queue) DO UPDATE
  SET history = coalesce(s.span, q.history), max_history = coalesce(s.max_history, q.max_history),
      has_outgrown_1 = q.has_outgrown_1 OR excluded.has_outgrown_1;
END $$;

-- What has ended at this time or before is too old.
CREATE FUNCTION private.horizon(span bigint, now bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT CASE WHEN span > 0 THEN now - span ELSE tickwheel.never() END';

-- Drops a slice of what is too old or too much, which is more than a run can add.
CREATE FUNCTION private.trim_history(c private.client, INOUT b private.bookmark) LANGUAGE plpgsql AS $$
DECLARE
  slice CONSTANT integer := 4 * c.max_batch;
  its record;
  finished bigint;
  excess bigint;
  old record;
  ctids tid[] := '{}';
BEGIN
  b.trimmed_at := c.now;
  b.is_overfull := false;
  SELECT private.horizon(history, c.now) AS horizon, coalesce(max_history, c.usual_max_history) AS most INTO its
  FROM tickwheel.queues WHERE queue = c.queue AND has_outgrown_1 AND history IS NOT NULL;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  b.is_overfull := NOT pg_try_advisory_xact_lock(private.lock_key(c.queue, 'history'));
  SELECT counts.finished INTO finished FROM private.counts(c.queue) counts;
  excess := finished - its.most;
  IF b.is_overfull THEN
    b.is_overfull := excess > 0;
    RETURN;
  END IF;
  FOR old IN
    SELECT ctid, rank, ended FROM tickwheel.history
    WHERE queue = c.queue AND ended > -1 AND rank > coalesce(b.trimmed_rank, 0) ORDER BY rank LIMIT slice
  LOOP
    EXIT WHEN cardinality(ctids) >= excess AND old.ended > its.horizon;
    ctids := ctids || old.ctid;
    b.trimmed_rank := old.rank;
  END LOOP;
  b.is_overfull := cardinality(ctids) < excess;
  IF ctids <> '{}' THEN
    DELETE FROM tickwheel.history WHERE ctid = ANY (ctids);
    INSERT INTO tickwheel.changes (queue, finished) VALUES (c.queue, -cardinality(ctids));
  ELSIF b.is_overfull AND b.trimmed_rank IS NULL THEN
    -- Somebody has deleted them by hand.
    INSERT INTO tickwheel.changes (queue, finished) VALUES (c.queue, -finished);
  END IF;
  IF cardinality(ctids) = slice THEN
    b.trimmed_at := NULL;
  ELSIF b.is_overfull THEN
    -- A late commit may have added some before the last that was dropped.
    b.trimmed_rank := NULL;
  END IF;
END $$;

-- One page of the history, in no order: those below the rank `s.newest` that have `s.id` or `s.key`, or all.
CREATE FUNCTION private.recall(c private.client, s private.step, bytes bigint)
RETURNS SETOF private.reply LANGUAGE plpgsql STABLE AS $$
DECLARE
  horizon bigint := private.horizon((SELECT history FROM tickwheel.queues WHERE queue = c.queue), c.now);
  below bigint := coalesce(s.newest, 9223372036854775807);
  m record;
  ids bigint[] := '{}';
  more boolean := false;
BEGIN
  FOR m IN
    (SELECT id, ended, octet_length(payload) AS size FROM tickwheel.history
     WHERE id = s.id AND queue = c.queue AND rank < below)
    UNION ALL
    (SELECT id, ended, octet_length(payload) FROM tickwheel.history
     WHERE queue = c.queue AND key = s.key AND rank < below ORDER BY rank DESC LIMIT s.most + 1)
    UNION ALL
    (SELECT id, ended, octet_length(payload) FROM tickwheel.history
     WHERE s.id IS NULL AND s.key IS NULL AND queue = c.queue AND ended > -1 AND rank < below
     ORDER BY rank DESC LIMIT s.most + 1)
  LOOP
    -- What is still to be trimmed is as good as gone.
    CONTINUE WHEN m.ended <= horizon;
    more := cardinality(ids) = s.most OR bytes <= 0;
    EXIT WHEN more;
    ids := ids || m.id;
    bytes := bytes - m.size;
  END LOOP;
  RETURN QUERY
  SELECT NULL::text[], NULL::text, id, due, attempts, NULL::bigint, slot, NULL::bigint, NULL::bigint, NULL::bigint,
         NULL::bigint, rank, ended, ending, key, NULL::bytea, headers, error, payload,
         sent, first_due, resent_from, group_name, chain, array_send(failures), NULL::bigint, more
  FROM tickwheel.history WHERE id = ANY (ids);
END $$;

-- Notes that the consumer `s.id` is running, or without a concurrency that it has ended.
CREATE FUNCTION private.attend(c private.client, s private.step) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM tickwheel.consumers WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM tickwheel.consumers
    WHERE queue = c.queue AND (id = s.id OR last_seen < c.now - c.absence) FOR UPDATE SKIP LOCKED));
  INSERT INTO tickwheel.consumers SELECT s.id, s.concurrency, c.now, c.queue, c.process WHERE s.concurrency IS NOT NULL
  ON CONFLICT (queue, id) DO UPDATE SET last_seen = c.now;
END $$;

-- Answers with each as JSON.
CREATE FUNCTION private.consumers(c private.client) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT json_build_object('process', encode(process, 'hex'), 'concurrency', concurrency, 'last_seen', last_seen)
    FROM tickwheel.consumers WHERE queue = c.queue AND last_seen >= c.now - c.absence);
END $$;
