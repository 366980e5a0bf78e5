-- Leasing what is due.

-- Leases locked messages. Returns `false` if it has not: nobody waits for a claim this slow, and its bookmark
-- should make the next one quick. If that is slow too, it leases all the same, for the one after it to adopt.
CREATE FUNCTION private.lease(c private.client, ctids tid[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  until bigint := private.after(c.clock, c.lease);
BEGIN
  IF NOT c.unheard AND private.has_taken(c.patience) THEN
    RETURN false;
  END IF;
  UPDATE tickwheel.messages
  SET attempts = attempts + 1, lease_end = until, receipt = c.receipt, leased_by = c.process, written = DEFAULT,
      lapse = CASE WHEN attempts + 1 < c.attempts
              THEN ceil(c.waits[least(attempts + 1, cardinality(c.waits))] * (1 - c.jitter * random())) END,
      due = tickwheel.true_due(due), parked = NULL, has_turn = CASE WHEN chain IS NOT NULL THEN true END
  WHERE ctid = ANY (ctids);
  RETURN true;
END $$;

-- Deals with locked messages that are due but cannot be leased: with up to a slice of the expired, and with the
-- unplanned, which it leaves to this client for a while.
CREATE FUNCTION private.pass_over(c private.client, expired bigint[], unplanned bigint[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM private.bring_up_to_date(c, id) FROM unnest(expired[:c.slice]) id;
  UPDATE tickwheel.messages SET due = private.after(c.clock, c.time_to_plan), written = DEFAULT
  WHERE id = ANY (unplanned);
END $$;

-- What a claim has done.
CREATE TYPE private.haul AS (
  leased integer, unplanned bigint[],
  -- Whether it could take no more, and whether it has left work that would not have had to wait.
  is_full boolean, is_cut_short boolean,
  -- With gates: the first turn of one, and when the queue's own limit lets a message through.
  first_turn bigint, opens_at bigint
);

-- NULL if it meets a group or a chain.
CREATE FUNCTION private.claim_in_order(c private.client, b private.bookmark, most integer)
RETURNS private.haul LANGUAGE plpgsql AS $$
DECLARE
  first record;
BEGIN
  SELECT array_agg(ctid) FILTER (WHERE hitch IS NULL) AS ctids, bool_or(hitch = 'tied') AS meets_ties,
         array_agg(id) FILTER (WHERE hitch = 'unplanned') AS unplanned,
         array_agg(id) FILTER (WHERE hitch = 'expired') AS expired,
         count(*) = most OR max(bytes) >= c.max_bytes AS is_full
  INTO first FROM (
    SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM (
      SELECT ctid, id, octet_length(payload) AS size,
             CASE WHEN group_name IS NOT NULL OR chain IS NOT NULL THEN 'tied'
                  WHEN ended IS NOT NULL THEN 'unplanned' WHEN expires <= c.now THEN 'expired' END AS hitch
      FROM tickwheel.messages
      WHERE queue = c.queue AND lease_end IS NULL AND due <= c.now AND (due, id) >= (b.waiting[1], b.waiting[2])
      ORDER BY due, id LIMIT most FOR UPDATE SKIP LOCKED) locked
  ) sized WHERE bytes - size < c.max_bytes;
  IF first.meets_ties IS NULL THEN
    -- None has a hitch.
    RETURN CASE WHEN first.ctids IS NULL OR private.lease(c, first.ctids)
      THEN (coalesce(cardinality(first.ctids), 0), NULL, first.is_full, false, NULL, NULL)::private.haul
      ELSE (0, NULL, false, true, NULL, NULL)::private.haul END;
  ELSIF first.meets_ties THEN
    RETURN NULL;
  END IF;
  PERFORM private.pass_over(c, first.expired, first.unplanned);
  RETURN (CASE WHEN first.ctids IS NOT NULL AND private.lease(c, first.ctids) THEN cardinality(first.ctids) ELSE 0 END,
          first.unplanned, first.is_full, true, NULL, NULL)::private.haul;
END $$;

-- Answers with when to look again, the number of messages that it has leased, and the unplanned occurrences
-- that it has put off.
CREATE FUNCTION private.claim(
  c private.client, INOUT b private.bookmark, most integer, OUT answer text[]
) LANGUAGE plpgsql AS $$
DECLARE
  its record;
  result record;
  haul private.haul;
  next bigint;
BEGIN
  b := private.catch_up(c, b, c.slice);
  SELECT paused, has_gates INTO its FROM tickwheel.queues WHERE queue = c.queue;
  IF its.paused THEN
    answer := ARRAY[c.now + private.recheck(), 0];
    RETURN;
  ELSIF its.has_gates IS NOT TRUE THEN
    haul := CASE WHEN b.waiting[1] <= c.now THEN private.claim_in_order(c, b, most)
                 ELSE (0, NULL, false, false, NULL, NULL)::private.haul END;
  END IF;
  IF haul.leased IS NULL THEN
    result := private.claim_through_gates(c, b, most);
    b := result.b;
    haul := result.haul;
  END IF;
  IF haul.leased > 0 THEN
    b.leased := least(b.leased, ARRAY[private.after(c.clock, c.lease), 0]);
  END IF;

  b := private.raise_floors(c, b);
  next := least(greatest(least(b.waiting[1], haul.first_turn), haul.opens_at), b.leased[1],
                -- An expiry may bring the next of a chain or a series.
                b.expiring[1],
                -- Receivers trim the history too, so that it ages while no message ends.
                CASE WHEN b.trimmed_at IS NULL THEN c.now + 1 END);
  IF haul.is_cut_short OR b.overdue = c.slice OR next <= c.now AND haul.is_full AND haul.leased > 0 THEN
    next := c.now;
  ELSIF next > c.now THEN
    next := private.next_look(c.now, next);
  ELSE
    -- The first message is locked. Before the next look at that, a limit may open or another message fall due.
    next := least(private.next_look(c.now, next),
                  CASE WHEN haul.opens_at > c.now THEN haul.opens_at ELSE int8larger(haul.first_turn, c.now + 1) END);
    next := least(next, (
      SELECT due FROM tickwheel.messages
      WHERE queue = c.queue AND lease_end IS NULL AND due > c.now AND due < next
      ORDER BY due LIMIT 1));
  END IF;
  answer := ARRAY[next, haul.leased] || haul.unplanned;
END $$;

-- Deals with the leases of runs whose answers the client has missed, which have this run's receipt. Keeps up
-- to `most` that have half their time left, and gives the others back with no attempt spent.
CREATE FUNCTION private.adopt(c private.client, INOUT b private.bookmark, most integer, OUT kept bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  orphans bigint[];
BEGIN
  b := private.lower_floors(c, b);
  IF (SELECT paused FROM tickwheel.queues WHERE queue = c.queue) THEN
    most := 0;
  END IF;
  SELECT array_agg(id), (array_agg(id ORDER BY due, id) FILTER (WHERE lease_end > c.now + c.lease / 2000))[1:most]
  INTO orphans, kept FROM (
    SELECT id, due, lease_end FROM tickwheel.messages
    WHERE queue = c.queue AND lease_end >= b.leased[1] AND receipt = c.receipt FOR UPDATE SKIP LOCKED) m;
  orphans := ARRAY(SELECT id FROM unnest(orphans) id WHERE id <> ALL (coalesce(kept, '{}')));
  IF orphans <> '{}' THEN
    PERFORM private.give_back(c, orphans, private.only('refund'), c.now, NULL);
  END IF;
END $$;
