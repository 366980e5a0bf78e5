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
  RETURN true;
END $$;

-- For tests: moves the queue's times back, as if so many milliseconds had passed.
CREATE FUNCTION private.advance(c private.client, span bigint, leases boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE tickwheel.messages
  SET due = private.earlier(due, span), expires = private.earlier(expires, span),
      slot = private.earlier(slot, span), ended = private.earlier(ended, span),
      start = private.earlier(start, span), written = DEFAULT,
      lease_end = private.earlier(lease_end, CASE WHEN leases THEN span ELSE 0 END)
  WHERE queue = c.queue AND written > 0;
  UPDATE tickwheel.dead_letters
  SET due = private.earlier(due, span), slot = private.earlier(slot, span), died = private.earlier(died, span)
  WHERE queue = c.queue AND rank > 0;
  PERFORM pg_notify(tickwheel.channel(c.queue), '0 0 -');
END $$;

-- Makes the changes of one step. A NULL answer means that there is more to catch up on first, and that
-- the client must ask again.
CREATE FUNCTION private.take_step(
  c private.client, INOUT b private.bookmark, s private.step, drafts private.draft[],
  OUT answer text[]
) LANGUAGE plpgsql AS $$
DECLARE
  result record;
  caught_up boolean := true;
BEGIN
  IF s.kind IN ('list', 'count') OR s.kind = 'purge' AND s.newest IS NULL THEN
    b := private.raise_floors(c, private.catch_up(c, b, c.slice));
    caught_up := private.trim_dead(c) AND b.overdue < c.slice;
    IF NOT caught_up AND (s.kind, s.pile) IS DISTINCT FROM ('list', 'dead') THEN
      RETURN;
    END IF;
  END IF;

  IF s.kind IN ('insert', 'claim', 'resend', 'resend_all') THEN
    IF s.kind = 'insert' THEN
      result := private.insert(c, b, s, drafts[s.first:s.last]);
    ELSIF s.kind = 'claim' THEN
      result := private.claim(c, b, s.most);
    ELSIF s.kind = 'resend' THEN
      result := private.resend(c, b, s);
    ELSE
      result := private.resend_all(c, b, s);
    END IF;
    b := result.b;
    answer := result.answer;
    RETURN;
  END IF;

  CASE s.kind
  WHEN 'act_on_all' THEN
    answer := private.act_on_all(c, s);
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
    answer := private.count(c, b, s);
  WHEN 'purge' THEN
    answer := private.purge(c, s);
  WHEN 'remove_dead' THEN
    PERFORM private.find(c, s.id, NULL, false);
    answer := ARRAY[private.remove_dead(c, ARRAY[s.id])::integer];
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
