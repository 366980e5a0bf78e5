-- The one way in for a live message, and the one way out. The triggers of the second migration then see to
-- its lines, its group and the length.

-- Each draft as the columns of its row. An occurrence has no expiry until it is planned.
CREATE FUNCTION private.numbered(drafts private.draft[], ids bigint[]) RETURNS TABLE (
  id bigint, due bigint, attempts bigint, time_to_live bigint, expires bigint,
  slot bigint, remaining bigint, ended bigint, start bigint, holds_key boolean,
  key bytea, schedule bytea, headers bytea, error bytea, payload bytea,
  sent bigint, first_due bigint, resent_from bigint, has_turn boolean,
  group_name bytea, chain bytea, failures tickwheel.failure[]
) LANGUAGE sql IMMUTABLE AS $$
  SELECT ids[d.ordinality], d.due, coalesce(d.attempts, 0), d.time_to_live,
         CASE WHEN d.ended IS NULL THEN coalesce(d.expires, private.expiry(d.due, d.time_to_live)) END,
         d.slot, d.remaining, d.ended, d.start, d.is_heir IS NOT TRUE, d.key, d.schedule, d.extras, d.error, d.payload,
         d.sent, d.first_due, d.resent_from, d.has_turn, d.group_name, d.chain, d.failures
  FROM unnest(drafts) WITH ORDINALITY d
$$;

-- Adds messages under these ids. Returns the ids of those that it has added. If a key is taken, that
-- message is left out if the caller says that it `may_clash`, and is otherwise an error.
CREATE FUNCTION private.enter(
  its_queue bytea, ids bigint[], drafts private.draft[], may_clash boolean, by_caller boolean DEFAULT false
) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
  IF may_clash THEN
    WITH added AS (
      INSERT INTO tickwheel.messages (
        id, due, attempts, time_to_live, expires, slot, remaining, ended, start, holds_key, key, schedule, headers,
        error, payload, sent, first_due, resent_from, has_turn, group_name, chain, failures, queue, from_sql)
      SELECT *, its_queue, by_caller FROM private.numbered(drafts, ids)
      ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key DO NOTHING
      RETURNING id
    )
    SELECT ARRAY(TABLE added) INTO ids;
  ELSE
    -- ON CONFLICT would write each row to the log twice.
    INSERT INTO tickwheel.messages (
      id, due, attempts, time_to_live, expires, slot, remaining, ended, start, holds_key, key, schedule, headers,
      error, payload, sent, first_due, resent_from, has_turn, group_name, chain, failures, queue, from_sql)
    SELECT *, its_queue, by_caller FROM private.numbered(drafts, ids);
  END IF;
  RETURN ids;
END $$;

-- The part of `leave` for the messages that may leave something behind, one by one.
CREATE FUNCTION private.leave_slowly(
  c private.client, ids bigint[], receipts bigint[], r private.rule, at bigint, gaps bigint[], has_gates boolean,
  INOUT gone bigint[], OUT successors bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  m tickwheel.messages;
  count bigint := 0;
  frees boolean := false;
  next private.draft;
  next_slot bigint;
  new_ids bigint[];
  drafts private.draft[];
  bytes bigint := 0;
  done text;
BEGIN
  FOR m IN
    DELETE FROM tickwheel.messages
    WHERE id = ANY (ids)
      AND (receipts IS NULL OR private.is_held(receipt, lease_end, receipts[private.place(id, ids)], c.now))
    RETURNING *
  LOOP
    gone := array_append(gone, m.id);
    count := count + 1;
    frees := frees OR m.chain IS NOT NULL OR m.lease_end IS NOT NULL AND (m.group_name IS NOT NULL OR has_gates);
    IF r.reason IS NOT NULL THEN
      m.error := coalesce(r.error, m.error);
      IF r.fails THEN
        m.failures := private.with_failure(m.failures, (m.attempts, at, m.leased_by, r.error), c.max_failures);
      END IF;
      PERFORM private.bury(c, m, at, r.reason), private.trim_dead(c);
    END IF;
    CONTINUE WHEN r.effect = 'remove' OR NOT private.has_successor(m.schedule, m.remaining);
    next := private.successor(m, at);
    new_ids := array_append(new_ids, nextval('tickwheel.ids'));
    next_slot := m.slot + gaps[private.place(m.id, ids)];
    IF next_slot > at AND m.start IS NULL THEN
      next.due := next_slot;
      next.slot := next_slot;
      next.ended := NULL;
    ELSE
      successors[cardinality(gone)] := new_ids[cardinality(new_ids)];
    END IF;
    drafts := array_append(drafts, next);
    bytes := bytes + octet_length(m.payload);
    IF bytes >= c.max_bytes THEN
      PERFORM private.enter(c.queue, new_ids, drafts, false, c.by_caller IS TRUE);
      SELECT NULL, NULL, 0 INTO new_ids, drafts, bytes;
    END IF;
  END LOOP;
  IF new_ids IS NOT NULL THEN
    PERFORM private.enter(c.queue, new_ids, drafts, false, c.by_caller IS TRUE);
  END IF;
  IF count > 0 AND (r.ending = 'acknowledged' OR r.reason IS NOT NULL) THEN
    INSERT INTO tickwheel.changes (queue, acknowledged, failed, died)
    VALUES (c.queue, CASE WHEN r.ending = 'acknowledged' THEN count END, CASE WHEN r.fails THEN count END,
            CASE WHEN r.reason IS NOT NULL THEN count END);
  END IF;
  IF frees THEN
    done := private.wake(c, 0);
  END IF;
END $$;

-- Applies the effect 'remove' or 'end', which happens `at`. With `receipts` it applies only to the messages that
-- are held under them, and then `ids` must rise. Returns those that are gone, and beside each the next
-- occurrence if it has added one that is still to be planned.
CREATE FUNCTION private.leave(
  c private.client, ids bigint[], receipts bigint[], r private.rule, at bigint, gaps bigint[] DEFAULT NULL,
  OUT gone bigint[], OUT successors bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  has_history boolean;
  is_gated boolean;
  done text;
BEGIN
  SELECT history > 0, has_gates INTO has_history, is_gated FROM tickwheel.queues WHERE queue = c.queue;
  IF has_history AND r.ending IS NOT NULL THEN
    done := private.keep(c, ids, receipts, r.ending, at);
  END IF;
  IF r.reason IS NULL AND is_gated IS NOT TRUE THEN
    done := set_config('tickwheel.counts_itself', 'on', true);
    WITH removed AS (
      DELETE FROM tickwheel.messages
      WHERE id = ANY (ids) AND num_nonnulls(schedule, first_due, failures, group_name, chain) = 0
        AND (receipts IS NULL OR private.is_held(receipt, lease_end, receipts[private.place(id, ids)], c.now))
      RETURNING id
    )
    SELECT ARRAY(TABLE removed) INTO gone;
    done := set_config('tickwheel.counts_itself', '', true);
    IF gone <> '{}' THEN
      INSERT INTO tickwheel.changes (queue, live, acknowledged)
      VALUES (c.queue, -cardinality(gone), CASE WHEN r.ending = 'acknowledged' THEN cardinality(gone) END);
    END IF;
    IF cardinality(gone) = cardinality(ids) THEN
      RETURN;
    END IF;
  END IF;
  SELECT * INTO gone, successors
  FROM private.leave_slowly(c, ids, receipts, r, at, gaps, is_gated IS TRUE, coalesce(gone, '{}'));
END $$;
