-- A claim in a queue that has gates. It does what `engine/gates.rs` does, for many messages at a time: it parks
-- the due messages that must wait, and shares its room between the others and the gates whose turn has come.

-- A locked message, and what is to become of it: 'lease', 'chain' or 'group' to be parked there, 'expired' or
-- 'unplanned'. With 'idle' it is a gate that had its turn and nothing to give.
CREATE TYPE private.candidate AS (
  place tid, id bigint, due bigint, size integer, has_turn boolean,
  parked text, group_name bytea, chain bytea, verdict text
);

CREATE FUNCTION private.as_candidate(place tid, m tickwheel.messages, now bigint)
RETURNS SETOF private.candidate LANGUAGE sql STABLE AS $$
  SELECT place, m.id, tickwheel.true_due(m.due), octet_length(m.payload), m.has_turn, m.parked, m.group_name, m.chain,
    CASE WHEN m.ended IS NOT NULL THEN 'unplanned' WHEN m.expires <= now THEN 'expired'
         WHEN m.chain IS NULL OR m.has_turn THEN 'lease'
         WHEN m.id <> (SELECT id FROM private.first_in(m.queue, 'chain', m.chain, '{0,0}')) THEN 'chain'
         ELSE 'lease' END
$$;

-- Goes through the due order until `room` messages could be leased, or a batch must be parked.
CREATE FUNCTION private.sort_due(
  c private.client, b private.bookmark, book tickwheel.books, room integer,
  OUT free private.candidate[], OUT others private.candidate[]
) LANGUAGE plpgsql AS $$
DECLARE
  wanted integer := room;
  seen integer;
BEGIN
  LOOP
    SELECT array_agg(it) FILTER (WHERE is_free), array_agg(it) FILTER (WHERE NOT is_free), count(*)
    INTO free, others, seen FROM (
      SELECT (place, id, due, size, has_turn, parked, group_name, chain,
              CASE WHEN is_free OR verdict <> 'lease' THEN verdict ELSE 'group' END)::private.candidate AS it, is_free,
             sum(is_free::integer) OVER (ORDER BY due, id ROWS UNBOUNDED PRECEDING) - is_free::integer AS ahead
      FROM (
        SELECT m.*, verdict = 'lease' AND (group_name IS NULL OR nth = 1 AND (
          -- If it was due at its group's last turn, then the groups behind it come first.
          SELECT g.parked > 0 OR g.served_at >= m.due AND g.pace_used > 0
              OR private.opens_at(coalesce(g.own_limit, book.group_limit), g.leases, g.pace_last, g.pace_used) > c.now
          FROM tickwheel.gates g WHERE g.queue = c.queue AND g.name = m.group_name
        ) IS NOT TRUE AND (book.group_limit).places IS DISTINCT FROM 0) AS is_free
        FROM (
          SELECT one.*,
                 row_number() OVER (PARTITION BY one.group_name, one.verdict = 'lease' ORDER BY one.due, one.id) AS nth
          FROM (
            SELECT ctid, it FROM tickwheel.messages it
            WHERE queue = c.queue AND lease_end IS NULL AND due <= c.now AND (due, id) >= (b.waiting[1], b.waiting[2])
            ORDER BY due, id LIMIT wanted FOR UPDATE SKIP LOCKED
          ) locked, LATERAL (SELECT * FROM private.as_candidate(locked.ctid, locked.it, c.now) OFFSET 0) one
        ) m OFFSET 0
      ) judged
    ) ranked WHERE ahead < room;
    EXIT WHEN cardinality(free) = room OR seen < wanted OR wanted = room + c.max_batch;
    wanted := least(8 * wanted, room + c.max_batch);
  END LOOP;
END $$;

-- Shares `room` between the `free` messages and the gates, one to each in a round. Those without a group
-- count as one gate.
CREATE FUNCTION private.share(
  c private.client, book tickwheel.books, free private.candidate[], room integer,
  OUT chosen private.candidate[], OUT others private.candidate[]
) LANGUAGE plpgsql AS $$
BEGIN
  WITH waiting AS (
    SELECT name, floor, turn_at, turn_number, had, least(parked, allowed - had) AS quota FROM (
      SELECT *, (name IN (SELECT group_name FROM unnest(free) WHERE group_name IS NOT NULL))::integer AS had,
             private.allowed(coalesce(own_limit, book.group_limit), leases, pace_last, pace_used, c.now) AS allowed
      FROM tickwheel.gates
      WHERE queue = c.queue AND turn_at <= c.now AND (turn_at, turn_number) >= (book.first_turn[1], book.first_turn[2])
      ORDER BY turn_at, turn_number LIMIT room + coalesce(cardinality(free), 0)
    ) g
  ), rounds AS (
    -- As many as fill the room, when the gates with small quotas have given all they can.
    SELECT max(ceil((room - below)::float8 / rest))::bigint FROM (
      SELECT sum(quota) OVER smaller - quota AS below, count(*) OVER () - count(*) OVER smaller + 1 AS rest
      FROM waiting WHERE quota > 0 WINDOW smaller AS (ORDER BY quota ROWS UNBOUNDED PRECEDING)) each_gate
  ), slots AS (
    SELECT name, floor, it, row_number() OVER (ORDER BY round, turn_at, turn_number) AS turn FROM (
      SELECT name, floor, NULL AS it, had + round AS round, turn_at, turn_number
      FROM waiting, generate_series(1, least(quota, (TABLE rounds))) round
      UNION ALL
      SELECT NULL, NULL, it,
             CASE WHEN is_plain THEN row_number() OVER (PARTITION BY is_plain ORDER BY n) ELSE 1 END,
             CASE WHEN is_plain THEN book.plain_turn[1] ELSE (it).due END,
             CASE WHEN is_plain THEN book.plain_turn[2] ELSE n - room - 1 END
      FROM (SELECT *, (it).group_name IS NULL AS is_plain
            FROM (SELECT unnest(free) AS it, generate_subscripts(free, 1) AS n) numbered) direct
    ) offers ORDER BY turn LIMIT room
  ), filled AS (
    SELECT it, turn FROM slots WHERE name IS NULL
    UNION ALL
    SELECT coalesce(it, (NULL, NULL, NULL, NULL, NULL, NULL, name, NULL, 'idle')::private.candidate), turns[n]
    FROM (SELECT name, floor, array_agg(turn ORDER BY turn) AS turns FROM slots WHERE name IS NOT NULL GROUP BY 1, 2) g
    LEFT JOIN LATERAL (
      SELECT it, row_number() OVER () AS n FROM (
        SELECT one::private.candidate AS it FROM (
          SELECT id FROM tickwheel.lines
          WHERE queue = c.queue AND kind = 'group' AND name = g.name AND (place, id) >= (g.floor[1], g.floor[2])
          ORDER BY place, id OFFSET 0
        ) line, LATERAL (
          SELECT ctid, m FROM tickwheel.messages m WHERE id = line.id AND parked = 'group' FOR UPDATE SKIP LOCKED
        ) locked, private.as_candidate(locked.ctid, locked.m, c.now) one LIMIT cardinality(turns)
      ) first
    ) picked ON true
    UNION ALL
    SELECT (NULL, NULL, NULL, NULL, NULL, NULL, name, NULL, 'idle')::private.candidate, NULL
    FROM waiting WHERE quota <= 0 AND had = 0
  )
  SELECT array_agg(it ORDER BY turn) FILTER (WHERE (it).verdict = 'lease'),
         array_agg(it) FILTER (WHERE (it).verdict <> 'lease')
  INTO chosen, others FROM filled;
END $$;

-- Carries out the verdicts other than 'lease'.
CREATE FUNCTION private.set_aside(
  c private.client, INOUT book tickwheel.books, others private.candidate[], OUT unplanned bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  sorted record;
BEGIN
  SELECT array_agg(id) FILTER (WHERE verdict = 'expired') AS expired,
         array_agg(id) FILTER (WHERE verdict = 'unplanned') AS unplanned,
         array_agg(private.nudge(group_name)) FILTER (WHERE verdict = 'idle') AS idle,
         array_agg((due, id, c.queue, 'group', group_name)::tickwheel.lines) FILTER (WHERE verdict = 'group') AS joining,
         array_agg((due, id, c.queue, 'group', group_name)::tickwheel.lines)
           FILTER (WHERE verdict = 'chain' AND parked = 'group') AS leaving,
         array_agg(CASE verdict WHEN 'group' THEN (0, 0, 1, 0, group_name, NULL, ARRAY[due, id])::tickwheel.shift
                   ELSE (0, 0, -num_nonnulls(parked), 1, CASE WHEN parked = 'group' THEN group_name END, NULL,
                         NULL)::tickwheel.shift END) FILTER (WHERE verdict IN ('group', 'chain')) AS shifts
  INTO sorted FROM unnest(others);
  IF sorted.shifts IS NOT NULL THEN
    UPDATE tickwheel.messages m SET parked = o.verdict, due = o.due + tickwheel.aside()
    FROM unnest(others) o WHERE m.ctid = o.place AND o.verdict IN ('group', 'chain');
    INSERT INTO tickwheel.lines SELECT * FROM unnest(sorted.joining);
    PERFORM tickwheel.unfile(sorted.leaving) WHERE sorted.leaving IS NOT NULL;
    book := private.settle(c, book, sorted.shifts, NULL);
  END IF;
  IF sorted.idle IS NOT NULL THEN
    -- Its messages are locked, or its turn came by an earlier limit.
    book := private.settle(c, book, sorted.idle, private.next_look(c.now, c.now));
  END IF;
  unplanned := sorted.unplanned;
  IF sorted.expired IS NOT NULL OR unplanned IS NOT NULL THEN
    PERFORM private.pass_over(c, sorted.expired, unplanned);
  END IF;
END $$;

-- Leases the first of the chosen that come to `bytes`, and returns how many bytes are left.
CREATE FUNCTION private.serve(
  c private.client, INOUT book tickwheel.books, chosen private.candidate[], INOUT bytes bigint, OUT leased integer
) LANGUAGE plpgsql AS $$
DECLARE
  taken record;
BEGIN
  SELECT array_agg(place) AS places, sum(size) AS size,
         array_agg((0, 1, -num_nonnulls(parked), 0, group_name, NULL, NULL)::tickwheel.shift) AS shifts,
         bool_or(group_name IS NOT NULL) AS has_groups, max(ordinality) FILTER (WHERE group_name IS NULL) AS last_plain,
         array_agg((due, id, c.queue, 'group', group_name)::tickwheel.lines) FILTER (WHERE parked IS NOT NULL)
           || array_agg((greatest(due, 1), id, c.queue, 'chain', chain)::tickwheel.lines)
                FILTER (WHERE gains_turn) AS leaving,
         array_agg((0, id, c.queue, 'chain', chain)::tickwheel.lines) FILTER (WHERE gains_turn) AS joining
  INTO taken FROM (
    SELECT *, chain IS NOT NULL AND has_turn IS NULL AS gains_turn,
           sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
    FROM unnest(chosen) WITH ORDINALITY
    -- Two of a chain can each have seemed its first, if one was rescheduled while they were chosen.
    WHERE chain IS NULL OR ordinality IN (
      SELECT min(it.ordinality) FROM unnest(chosen) WITH ORDINALITY it WHERE it.chain IS NOT NULL GROUP BY it.chain)
  ) sized WHERE before < bytes;
  IF NOT private.lease(c, taken.places) THEN
    RETURN;
  END IF;
  leased := cardinality(taken.places);
  bytes := bytes - taken.size;
  IF taken.leaving IS NOT NULL THEN
    PERFORM tickwheel.unfile(taken.leaving);
    INSERT INTO tickwheel.lines SELECT * FROM unnest(taken.joining);
  END IF;
  IF taken.last_plain IS NOT NULL THEN
    book.plain_turn := ARRAY[c.now, book.last_number + taken.last_plain];
  END IF;
  IF taken.has_groups THEN
    book := private.settle(c, book, taken.shifts, NULL);
  ELSE
    book.last_number := book.last_number + leased;
  END IF;
  book.pace_used := CASE WHEN (book.queue_limit).gap > 0
    THEN private.used(book.queue_limit, book.pace_last, book.pace_used, c.now) + leased ELSE 1 END;
  book.pace_last := greatest(book.pace_last, (c.clock + 999) / 1000);
END $$;

CREATE FUNCTION private.claim_through_gates(
  c private.client, INOUT b private.bookmark, most integer, OUT haul private.haul
) LANGUAGE plpgsql AS $$
DECLARE
  opened tickwheel.books := private.open_book(c);
  -- If this run has freed a place, others need to hear only of what it leaves them.
  has_freed boolean := private.take('tickwheel.wake') IS NOT NULL;
  result record := private.follow(c, opened);
  book tickwheel.books := result.book;
  again bigint := result.again;
  leases bigint := 0;
  room integer;
  bytes bigint := c.max_bytes;
  chosen private.candidate[];
  others private.candidate[];
  done text;
BEGIN
  haul := (0, NULL, false, false, NULL, NULL)::private.haul;
  IF book IS DISTINCT FROM opened AND opened.at_chains > 0 THEN
    b := private.lower_floors(c, b);
  END IF;
  IF (book.queue_limit).at_once IS NOT NULL THEN
    SELECT count(*) INTO leases FROM tickwheel.messages WHERE queue = c.queue AND lease_end >= b.leased[1];
  END IF;
  room := least(most, private.allowed(book.queue_limit, leases, book.pace_last, book.pace_used, c.now));

  -- A gate may turn out to have nothing to lease. Then another pass gives its room to the others.
  FOR pass IN 1..4 LOOP
    EXIT WHEN room <= 0 OR bytes <= 0;
    chosen := NULL;
    others := NULL;
    IF b.waiting[1] <= c.now THEN
      result := private.sort_due(c, b, book, room);
      chosen := result.free;
      IF result.others IS NOT NULL THEN
        haul.is_cut_short := cardinality(result.others) >= c.max_batch;
        result := private.set_aside(c, book, result.others);
        book := result.book;
        haul.unplanned := haul.unplanned || result.unplanned;
      END IF;
    END IF;
    IF book.first_turn[1] <= c.now AND book.at_groups > 0 THEN
      result := private.share(c, book, chosen, room);
      chosen := result.chosen;
      others := result.others;
    END IF;
    IF chosen IS NOT NULL THEN
      result := private.serve(c, book, chosen, bytes);
      haul.is_cut_short := haul.is_cut_short OR result.leased IS NULL;
      EXIT WHEN result.leased IS NULL;
      book := result.book;
      bytes := result.bytes;
      haul.leased := haul.leased + result.leased;
      room := room - result.leased;
    END IF;
    EXIT WHEN others IS NULL;
    result := private.set_aside(c, book, others);
    book := result.book;
  END LOOP;

  book.first_turn := coalesce(
    CASE WHEN book.at_groups <> 0 THEN (SELECT ARRAY[turn_at, turn_number] FROM private.first_gate(book)) END,
    ARRAY[tickwheel.aside(), 0]);
  done := private.close_book(opened, book);
  haul.opens_at := private.opens_at(book.queue_limit, leases + haul.leased, book.pace_last, book.pace_used);
  haul.first_turn := least(book.first_turn[1], again);
  haul.is_full := room <= 0 OR bytes <= 0;
  -- A wake means that it has written an expiry, whose shift is still to be taken.
  haul.is_cut_short := haul.is_cut_short OR haul.unplanned IS NOT NULL
    OR haul.opens_at <= c.now AND (haul.first_turn <= c.now OR current_setting('tickwheel.wake', true) = '0');
  IF has_freed THEN
    done := private.wake(c, greatest(haul.opens_at, CASE WHEN book.queue_limit IS NULL THEN haul.first_turn END));
  END IF;
END $$;
