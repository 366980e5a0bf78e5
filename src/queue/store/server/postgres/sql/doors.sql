-- The one way in for a live message, and the one way out.

-- Adds messages under these ids. Returns the ids of those that it has added. If a key is taken, that
-- message is left out if the caller says that it `may_clash`, and is otherwise an error.
CREATE FUNCTION private.enter(
  its_queue bytea, ids bigint[], drafts private.draft[], may_clash boolean, by_caller boolean DEFAULT false
) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
  IF may_clash THEN
    WITH added AS (
      INSERT INTO tickwheel.messages (
        due, time_to_live, slot, remaining, ended, start, key, schedule, headers, payload,
        id, expires, queue, from_sql)
      SELECT *, its_queue, by_caller FROM private.numbered(drafts, ids)
      ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key DO NOTHING
      RETURNING id
    )
    SELECT ARRAY(TABLE added) INTO ids;
  ELSE
    -- ON CONFLICT would write each row to the log twice.
    INSERT INTO tickwheel.messages (
      due, time_to_live, slot, remaining, ended, start, key, schedule, headers, payload,
      id, expires, queue, from_sql)
    SELECT *, its_queue, by_caller FROM private.numbered(drafts, ids);
  END IF;
  RETURN ids;
END $$;

-- Removes messages; with `receipts`, only those that are held under them, and then `ids` must rise. With
-- `ended_at`, each series goes on, and if there is a reason `why`, each becomes a dead letter. Returns
-- those that are gone, each with the next occurrence if it has added one.
CREATE FUNCTION private.leave(
  c private.client, ids bigint[], receipts bigint[] DEFAULT NULL,
  ended_at bigint DEFAULT NULL, why text DEFAULT NULL, last_error bytea DEFAULT NULL
) RETURNS TABLE (gone bigint, successor bigint) LANGUAGE plpgsql AS $$
DECLARE
  m tickwheel.messages;
  new_rank bigint;
  successors bigint[];
  drafts private.draft[];
  bytes bigint := 0;
BEGIN
  FOR m IN
    DELETE FROM tickwheel.messages
    WHERE id = ANY (ids)
      AND (receipts IS NULL OR private.is_held(receipt, lease_end, receipts[private.place(id, ids)], c.now))
    RETURNING *
  LOOP
    gone := m.id;
    successor := NULL;
    IF why IS NOT NULL THEN
      new_rank := private.count_dead(c, 1, 0);
      INSERT INTO tickwheel.dead_letters
        (id, rank, died, due, attempts, time_to_live, slot, reason, queue, key, headers, error, payload)
      VALUES (m.id, new_rank, ended_at, m.due, m.attempts, m.time_to_live, m.slot, why, m.queue, m.key,
              m.headers, coalesce(last_error, m.error), m.payload);
      PERFORM private.trim_dead(c), pg_notify(tickwheel.channel(c.queue), '- 0 -');
    END IF;
    IF ended_at IS NOT NULL AND private.has_successor(m.schedule, m.remaining) THEN
      successor := nextval('tickwheel.ids');
      successors := array_append(successors, successor);
      drafts := array_append(drafts, (ended_at, m.time_to_live, m.slot, m.remaining - 1, ended_at, m.start,
                                      m.key, m.schedule, m.headers, m.payload)::private.draft);
      bytes := bytes + octet_length(m.payload);
      IF bytes >= c.max_bytes THEN
        PERFORM private.enter(c.queue, successors, drafts, false);
        SELECT NULL, NULL, 0 INTO successors, drafts, bytes;
      END IF;
    END IF;
    RETURN NEXT;
  END LOOP;
  IF successors IS NOT NULL THEN
    PERFORM private.enter(c.queue, successors, drafts, false);
  END IF;
END $$;
