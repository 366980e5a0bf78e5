-- Letting messages in, as `rules/admit.rs` says.

-- Whether there is surely room for the message with this id. Each id since the last count may have
-- gone to a message of this queue.
CREATE FUNCTION tickwheel.has_room(c tickwheel.client, b tickwheel.bookmark, id bigint)
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS 'SELECT c.max_len IS NULL OR coalesce(b.live + id - b.counted_at <= c.max_len, false)';

-- Counts the live messages, before the one with `next_id` is added.
CREATE FUNCTION tickwheel.recount(c tickwheel.client, INOUT b tickwheel.bookmark, next_id bigint)
LANGUAGE plpgsql AS $$
BEGIN
  b := tickwheel.raise_floors(c, tickwheel.lower_floors(c, b));
  SELECT count(*), min(id) FILTER (WHERE schedule IS NULL) INTO b.live, b.oldest FROM (
    SELECT id, schedule FROM tickwheel.messages
    WHERE queue = c.queue AND lease_end IS NULL AND due >= b.waiting[1]
    UNION ALL
    SELECT id, schedule FROM tickwheel.messages WHERE queue = c.queue AND lease_end >= b.leased[1]
  ) live;
  b.counted_at := next_id - 1;
  b.is_full := b.live >= c.max_len;
END $$;

-- Adds one message if it is admitted. The verdict is NULL, a letter of `s.clashes` with the key's
-- holder as `other`, 'x' if there is no room, or 'e' if the caller must now evict `other`.
CREATE FUNCTION tickwheel.admit(
  c tickwheel.client, INOUT b tickwheel.bookmark, s tickwheel.step, d tickwheel.draft, new_id bigint,
  OUT verdict text, OUT other bigint
) LANGUAGE plpgsql AS $$
BEGIN
  IF NOT tickwheel.has_room(c, b, new_id) THEN
    b := tickwheel.catch_up(c, b, c.slice);
    b.is_full := b.is_full AND b.overdue = 0;
  END IF;
  LOOP
    verdict := NULL;
    -- A holder that can only refuse the newcomer is not changed, and needs no lock.
    other := CASE WHEN d.key IS NOT NULL THEN tickwheel.find(c, NULL, d.key, s.clashes <> 'dddddd') END;
    IF other IS NOT NULL THEN
      SELECT substr(s.clashes,
                    CASE WHEN schedule IS NULL THEN 1 WHEN schedule = s.schedule THEN 3 ELSE 5 END
                    + (lease_end IS NOT NULL)::integer, 1)
      INTO verdict FROM tickwheel.messages WHERE id = other;
      CONTINUE WHEN NOT FOUND;
      CASE verdict
      WHEN 'r' THEN
        DELETE FROM tickwheel.messages WHERE id = other;
      WHEN 'p' THEN
        UPDATE tickwheel.messages SET payload = d.payload WHERE id = other;
      WHEN 's' THEN
        UPDATE tickwheel.messages
        SET payload = d.payload, schedule = s.schedule, remaining = s.times, start = d.due
        WHERE id = other;
      ELSE
      END CASE;
      EXIT WHEN verdict <> 'r';
    ELSIF NOT tickwheel.has_room(c, b, new_id) THEN
      IF b.is_full IS NOT TRUE THEN
        b := tickwheel.recount(c, b, new_id);
      END IF;
      -- A lapse frees no room, and expired messages may wait behind many. Nothing is evicted in their place.
      IF b.is_full AND b.overdue >= c.slice THEN
        b := tickwheel.recount(c, tickwheel.catch_up(c, b, c.max_batch), new_id);
      END IF;
      IF b.is_full THEN
        IF c.evicts AND b.overdue < c.max_batch THEN
          SELECT id INTO other FROM tickwheel.messages
          WHERE id >= b.oldest AND queue = c.queue AND lease_end IS NULL AND schedule IS NULL
          ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED;
        END IF;
        verdict := CASE WHEN other IS NULL THEN 'x' ELSE 'e' END;
        EXIT WHEN other IS NULL;
      END IF;
    END IF;

    INSERT INTO tickwheel.messages
      (id, due, time_to_live, expires, slot, remaining, queue, key, schedule, headers, payload)
    VALUES (new_id, d.due, d.time_to_live, tickwheel.capped(d.due + d.time_to_live),
            CASE WHEN s.schedule IS NULL THEN d.slot ELSE d.due END, s.times - 1,
            c.queue, d.key, s.schedule, d.headers, d.payload)
    ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key DO NOTHING;
    -- If nothing was inserted, another transaction has just taken the key. Look at the new holder.
    EXIT WHEN FOUND;
  END LOOP;
END $$;

-- Answers with a verdict, the new id and the other message, for each draft.
CREATE FUNCTION tickwheel.insert(
  c tickwheel.client, INOUT b tickwheel.bookmark, s tickwheel.step, drafts tickwheel.draft[],
  OUT answer bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  count integer := cardinality(drafts);
  ids bigint[];
  has_keys boolean := false;
  added bigint[];
  admission record;
BEGIN
  FOR n IN 1..count LOOP
    ids[n] := nextval('tickwheel.ids');
    has_keys := has_keys OR (drafts[n]).key IS NOT NULL;
  END LOOP;
  -- A sender looks for overdue messages once a second, and for as long as it finds any.
  IF coalesce(c.now NOT BETWEEN b.lowered_at AND b.lowered_at + 999 OR b.overdue > 0, true) THEN
    b := tickwheel.catch_up(c, b, c.slice_per_insert * count);
  END IF;
  b.is_full := false;
  IF NOT tickwheel.has_room(c, b, ids[count]) THEN
    b := tickwheel.recount(c, b, ids[1]);
  END IF;

  -- One statement adds all plain sends that have nothing in their way.
  IF s.clashes <> 'dddddd' OR c.careful OR NOT tickwheel.has_room(c, b, ids[count]) THEN
    added := '{}';
  ELSIF has_keys THEN
    WITH new AS (
      INSERT INTO tickwheel.messages (id, due, time_to_live, expires, queue, key, headers, payload)
      SELECT ids[d.ordinality], d.due, d.time_to_live, tickwheel.capped(d.due + d.time_to_live),
             c.queue, d.key, d.headers, d.payload
      FROM unnest(drafts) WITH ORDINALITY d
      ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key DO NOTHING
      RETURNING id
    )
    SELECT ARRAY(TABLE new) INTO added;
  ELSE
    -- ON CONFLICT would write each row to the log twice.
    INSERT INTO tickwheel.messages (id, due, time_to_live, expires, queue, headers, payload)
    SELECT ids[d.ordinality], d.due, d.time_to_live, tickwheel.capped(d.due + d.time_to_live),
           c.queue, d.headers, d.payload
    FROM unnest(drafts) WITH ORDINALITY d;
    added := ids;
  END IF;

  answer := array_fill(NULL::bigint, ARRAY[3 * count]);
  FOR n IN 1..count LOOP
    answer[3 * n - 1] := ids[n];
    CONTINUE WHEN cardinality(added) = count OR ids[n] = ANY (added);
    admission := tickwheel.admit(c, b, s, drafts[n], ids[n]);
    b := admission.b;
    IF admission.verdict = 'e' THEN
      PERFORM tickwheel.finish(c, admission.other, c.now, 'over length', NULL);
    ELSE
      answer[3 * n - 2] := ascii(admission.verdict);
      answer[3 * n] := admission.other;
    END IF;
  END LOOP;
END $$;

-- Answers as `insert` does, but with no id if there is no such letter.
CREATE FUNCTION tickwheel.resend(
  c tickwheel.client, INOUT b tickwheel.bookmark, s tickwheel.step, OUT answer bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  d tickwheel.draft;
  new_id bigint;
  admission record;
BEGIN
  PERFORM tickwheel.find(c, s.id, NULL, false);
  SELECT c.now, time_to_live, slot, CASE WHEN slot IS NULL THEN key END, headers, payload
  INTO d FROM tickwheel.dead_letters WHERE id = s.id AND queue = c.queue FOR UPDATE;
  IF NOT FOUND THEN
    answer := '{NULL,NULL,NULL}';
    RETURN;
  END IF;
  new_id := nextval('tickwheel.ids');
  b.is_full := false;
  admission := tickwheel.admit(c, b, s, d, new_id);
  b := admission.b;
  IF admission.verdict IS NOT NULL AND admission.verdict <> 'e' THEN
    answer := ARRAY[ascii(admission.verdict), new_id, admission.other];
    RETURN;
  END IF;
  -- The letter leaves first, or the eviction could drop it as the oldest.
  PERFORM tickwheel.remove_dead(c, s.id);
  IF admission.verdict = 'e' THEN
    PERFORM tickwheel.finish(c, admission.other, c.now, 'over length', NULL);
  END IF;
  answer := ARRAY[NULL, new_id, NULL];
END $$;
