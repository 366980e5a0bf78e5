-- Letting messages in, as `rules/admit.rs` says.

-- Whether there is surely room for the message with this id. Each id since the last count may have
-- gone to a message of this queue.
CREATE FUNCTION private.has_room(c private.client, b private.bookmark, id bigint)
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS 'SELECT c.max_len IS NULL OR coalesce(b.live + id - b.counted_at <= c.max_len, false)';

-- Takes the queue's length, before the message with `next_id` is added.
CREATE FUNCTION private.recount(c private.client, INOUT b private.bookmark, next_id bigint)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM private.tidy_tally(c);
  b.live := private.length(c);
  b.counted_at := next_id - 1;
  b.is_full := b.live >= c.max_len;
END $$;

-- A leased message loses its key and its series, and lives on.
CREATE FUNCTION private.displace(holder bigint) RETURNS void LANGUAGE sql
AS 'UPDATE tickwheel.messages SET key = NULL, schedule = NULL, remaining = NULL, start = NULL WHERE id = holder';

-- Adds one message if it is admitted. The verdict is NULL, one of `s.clashes` with the key's holder
-- as `other`, 'full', or 'evict' if the caller must now evict `other`.
CREATE FUNCTION private.admit(
  c private.client, INOUT b private.bookmark, s private.step, d private.draft, new_id bigint,
  OUT verdict text, OUT other bigint
) LANGUAGE plpgsql AS $$
DECLARE
  displaced bigint;
BEGIN
  IF NOT private.has_room(c, b, new_id) THEN
    b := private.catch_up(c, b, c.slice);
    b.is_full := b.is_full AND b.overdue = 0;
  END IF;
  LOOP
    verdict := NULL;
    -- A holder that can only refuse the newcomer is not changed, and needs no lock.
    other := CASE WHEN d.key IS NOT NULL THEN private.find(c, NULL, d.key, NOT s.only_refuses) END;
    IF other IS NOT NULL THEN
      SELECT s.clashes ->> (
        CASE WHEN lease_end IS NULL THEN 'waiting_' ELSE 'leased_' END ||
        CASE WHEN schedule IS NULL THEN 'single' WHEN schedule = s.schedule THEN 'same_series'
             ELSE 'other_series' END)
      INTO verdict FROM tickwheel.messages WHERE id = other;
      CONTINUE WHEN NOT FOUND;
      CASE verdict
      WHEN 'replace' THEN
        PERFORM private.leave(c, ARRAY[other], NULL, private.removal('replaced'), c.now);
      WHEN 'refresh' THEN
        UPDATE tickwheel.messages SET payload = d.payload WHERE id = other;
      WHEN 'succeed' THEN
        UPDATE tickwheel.messages
        SET payload = d.payload, schedule = s.schedule, remaining = s.times, start = d.due
        WHERE id = other;
      WHEN 'displace' THEN
        SELECT other, NULL, NULL INTO displaced, other, verdict;
      ELSE
      END CASE;
      EXIT WHEN verdict <> 'replace';
    END IF;
    IF other IS NULL AND NOT private.has_room(c, b, new_id) THEN
      IF b.is_full IS NOT TRUE THEN
        b := private.recount(c, b, new_id);
      END IF;
      -- A lapse frees no room, and expired messages may wait behind many. Nothing is evicted in their place.
      IF b.is_full AND b.overdue >= c.slice THEN
        b := private.recount(c, private.catch_up(c, b, c.max_batch), new_id);
      END IF;
      IF b.is_full THEN
        IF c.evicts AND b.overdue < c.max_batch THEN
          b.oldest := coalesce((
            SELECT id FROM tickwheel.messages WHERE id >= b.oldest AND queue = c.queue AND schedule IS NULL
            ORDER BY id LIMIT 1), new_id);
          SELECT id INTO other FROM tickwheel.messages
          WHERE id >= b.oldest AND queue = c.queue AND lease_end IS NULL AND schedule IS NULL
          ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED;
        END IF;
        verdict := CASE WHEN other IS NULL THEN 'full' ELSE 'evict' END;
        EXIT WHEN other IS NULL;
      END IF;
    END IF;

    IF displaced IS NOT NULL THEN
      PERFORM private.displace(displaced);
    END IF;
    IF s.schedule IS NOT NULL THEN
      d.schedule := s.schedule;
      d.slot := d.due;
      d.remaining := s.times - 1;
    END IF;
    -- If nothing is added, another transaction has just taken the key. Look at the new holder.
    EXIT WHEN private.enter(c.queue, ARRAY[new_id], ARRAY[d], true) <> '{}';
  END LOOP;
END $$;

CREATE FUNCTION private.new_ids(count integer) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN ARRAY(SELECT nextval('tickwheel.ids') FROM generate_series(1, count));
END $$;

-- A sender looks for overdue messages once a second, and for as long as it finds any.
CREATE FUNCTION private.calm_since(b private.bookmark) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT CASE WHEN b.overdue = 0 THEN b.lowered_at END';

CREATE FUNCTION private.must_look(calm_since bigint, now bigint) RETURNS boolean LANGUAGE sql IMMUTABLE
AS 'SELECT (now - calm_since BETWEEN 0 AND 999) IS NOT TRUE';

-- Answers with a verdict, the new id and the other message, for each draft. If it has simply added several, it
-- answers with one word, which is the array of their ids.
CREATE FUNCTION private.insert(
  c private.client, INOUT b private.bookmark, s private.step, drafts private.draft[],
  OUT answer text[]
) LANGUAGE plpgsql AS $$
DECLARE
  count integer := cardinality(drafts);
  ids bigint[] := private.new_ids(count);
  added bigint[] := '{}';
  admission record;
BEGIN
  IF private.must_look(private.calm_since(b), c.now) THEN
    b := private.catch_up(c, b, c.slice_per_insert * count);
  END IF;
  b.is_full := false;
  IF NOT private.has_room(c, b, ids[count]) THEN
    b := private.recount(c, b, ids[1]);
  END IF;

  -- One statement adds all plain sends that have nothing in their way. It would wait for a holder that is
  -- locked, where `admit` can refuse the newcomer at once.
  IF s.only_refuses AND NOT (c.careful AND count = 1) AND private.has_room(c, b, ids[count]) THEN
    added := private.enter(c.queue, ids, drafts, s.has_keys);
  END IF;

  IF cardinality(added) = count AND count > 1 AND NOT c.careful THEN
    answer := ARRAY[ids::text];
  ELSE
    answer := array_fill(NULL::text, ARRAY[3 * count]);
    FOR n IN 1..count LOOP
      answer[3 * n - 1] := ids[n];
      CONTINUE WHEN cardinality(added) = count OR ids[n] = ANY (added);
      admission := private.admit(c, b, s, drafts[n], ids[n]);
      b := admission.b;
      IF admission.verdict = 'evict' THEN
        PERFORM private.leave(c, ARRAY[admission.other], NULL, private.death('over length'), c.now);
      ELSE
        answer[3 * n - 2] := admission.verdict;
        answer[3 * n] := admission.other;
      END IF;
    END LOOP;
  END IF;
  -- About one message in 64 sees to the shifts, so that they do not pile up where nobody receives.
  IF s.has_ties AND random() * 64 < count AND pg_try_advisory_xact_lock(private.lock_key(c.queue, 'gates')) THEN
    PERFORM private.tidy_gates(c);
  END IF;
END $$;

-- A dead letter as a new message. An occurrence leaves its key to its series.
CREATE FUNCTION private.revived(dead tickwheel.dead_letters, now bigint)
RETURNS private.draft LANGUAGE sql IMMUTABLE AS $$
  SELECT (now, dead.time_to_live, dead.slot, NULL, NULL, NULL, CASE WHEN dead.slot IS NULL THEN dead.key END,
          NULL, dead.headers, dead.payload, now, dead.group_name, dead.chain,
          dead.id, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::private.draft
$$;

-- Answers as `insert` does, but with no id if there is no such letter.
CREATE FUNCTION private.resend(
  c private.client, INOUT b private.bookmark, s private.step, OUT answer text[]
) LANGUAGE plpgsql AS $$
DECLARE
  dead tickwheel.dead_letters;
  new_id bigint;
  admission record;
BEGIN
  PERFORM private.find(c, s.id, NULL, false);
  SELECT * INTO dead FROM tickwheel.dead_letters WHERE id = s.id AND queue = c.queue FOR UPDATE;
  IF NOT FOUND THEN
    answer := '{NULL,NULL,NULL}';
    RETURN;
  END IF;
  new_id := nextval('tickwheel.ids');
  b.is_full := false;
  admission := private.admit(c, b, s, private.revived(dead, c.now), new_id);
  b := admission.b;
  IF admission.verdict <> 'evict' THEN
    answer := ARRAY[admission.verdict, new_id::text, admission.other::text];
    RETURN;
  END IF;
  -- The letter leaves first, or the eviction could drop it as the oldest.
  PERFORM private.remove_dead(c, ARRAY[s.id], 'resent');
  IF admission.verdict = 'evict' THEN
    PERFORM private.leave(c, ARRAY[admission.other], NULL, private.death('over length'), c.now);
  END IF;
  answer := ARRAY[NULL, new_id::text, NULL];
END $$;
