-- From a step to the function that takes it.

-- Makes the queue known, unless the client is a guest. Returns whether it exists.
CREATE FUNCTION private.open(c private.client, creates boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF NOT creates AND c.queue NOT IN (SELECT tickwheel.queue_names()) THEN
    RETURN false;
  END IF;
  IF creates OR c.max_dead IS NOT NULL THEN
    INSERT INTO tickwheel.queues AS q (queue, max_dead) VALUES (c.queue, c.max_dead)
    ON CONFLICT (queue) DO UPDATE SET max_dead = coalesce(c.max_dead, q.max_dead);
    DELETE FROM tickwheel.memos
    WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM tickwheel.memos WHERE keep_until < c.now FOR UPDATE SKIP LOCKED));
  END IF;
  -- A send in a caller's transaction needs the length, and may not keep a tally.
  PERFORM private.tidy_tally(c) WHERE c.max_len IS NOT NULL;
  RETURN true;
END $$;

-- Makes the changes of one step. A NULL answer means that there is more to catch up on first, and that
-- the client must ask again.
CREATE FUNCTION private.take_step(
  c private.client, INOUT b private.bookmark, s private.step, drafts private.draft[],
  OUT answer text[]
) LANGUAGE plpgsql AS $$
DECLARE
  result record;
BEGIN
  CASE s.kind
  WHEN 'act_on_all' THEN
    answer := private.act_on_all(c, s);
    RETURN;
  WHEN 'claim' THEN
    result := private.claim(c, b, s.most);
  WHEN 'insert' THEN
    IF s.last - s.first + 1 < cardinality(drafts) THEN
      -- A slice would first copy all the drafts, for each step of the run.
      drafts := ARRAY(SELECT drafts[n] FROM generate_series(s.first, s.last) n);
    END IF;
    result := private.insert(c, b, s, drafts);
  WHEN 'resend' THEN
    result := private.resend(c, b, s);
  WHEN 'resend_all' THEN
    result := private.resend_all(c, b, s);
  ELSE
    result := private.take_other_step(c, b, s, drafts);
  END CASE;
  b := result.b;
  answer := result.answer;
END $$;

CREATE FUNCTION private.take_other_step(
  c private.client, INOUT b private.bookmark, s private.step, drafts private.draft[],
  OUT answer text[]
) LANGUAGE plpgsql AS $$
DECLARE
  caught_up boolean := true;
BEGIN
  IF s.kind IN ('list', 'count', 'groups') OR s.kind = 'purge' AND s.newest IS NULL THEN
    b := private.raise_floors(c, private.catch_up(c, b, c.slice));
    caught_up := private.trim_dead(c) AND b.overdue < c.slice;
    IF NOT caught_up AND (s.kind, s.pile) IS DISTINCT FROM ('list', 'dead') THEN
      RETURN;
    END IF;
  END IF;
  IF s.kind IN ('count', 'groups') AND private.has_gates(c.queue) AND NOT private.tidy_gates(c) THEN
    RETURN;
  END IF;

  CASE s.kind
  WHEN 'act' THEN
    answer := private.act(c, s);
  WHEN 'get' THEN
    answer := ARRAY[private.find(c, s.id, s.key, false)];
  WHEN 'get_all' THEN
    PERFORM private.bring_all_up_to_date(c, s.ids);
    answer := '{}';
  WHEN 'list' THEN
    answer := ARRAY[private.next_look(c.now, least(b.leased[1], b.expiring[1])),
                    caught_up::integer];
  WHEN 'count' THEN
    PERFORM private.tidy_tally(c);
    answer := ARRAY[private.count(c, b, s)];
  WHEN 'groups' THEN
    answer := private.groups(c, s);
  WHEN 'limit' THEN
    answer := ARRAY[private.set_limit(c, s)::text];
  WHEN 'keep_history' THEN
    answer := ARRAY[private.set_history(c, s)::text];
  WHEN 'history' THEN
    b := private.trim_history(c, b);
    answer := CASE WHEN NOT b.is_overfull THEN '{}'::text[] END;
  WHEN 'attend' THEN
    answer := ARRAY[private.attend(c, s)::text];
  WHEN 'consumers' THEN
    answer := private.consumers(c);
  WHEN 'import' THEN
    answer := private.import(c, s, drafts);
  WHEN 'purge' THEN
    answer := private.purge(c, s);
  WHEN 'remove_dead' THEN
    PERFORM private.find(c, s.id, NULL, false);
    answer := ARRAY[private.remove_dead(c, ARRAY[s.id], NULL)::integer];
  WHEN 'pause' THEN
    INSERT INTO tickwheel.queues (queue, paused) VALUES (c.queue, s.paused)
    ON CONFLICT (queue) DO UPDATE SET paused = s.paused;
    PERFORM pg_notify(tickwheel.channel(c.queue), '0 - -') WHERE NOT s.paused;
    answer := '{}';
  WHEN 'open' THEN
    answer := ARRAY[CASE WHEN private.open(c, s.creates) THEN tickwheel.channel(c.queue) END];
  WHEN 'advance' THEN
    PERFORM private.advance(c, s.span, s.leases);
    answer := '{}';
  END CASE;
END $$;
