-- A queue's book and its gates, as `engine/book.rs` has them. The second migration says who may change them.
-- A function takes the book as it is, and returns it changed. `close_book` stores it.

-- These four are `rules/gate.rs`. An allowance that is NULL is no limit.
CREATE FUNCTION private.rested_at(a tickwheel.allowance, pace_last bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT CASE WHEN a.gap > 0 THEN private.capped(pace_last + a.gap) ELSE 0 END';

CREATE FUNCTION private.opens_at(a tickwheel.allowance, leases bigint, pace_last bigint, pace_used bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN leases >= a.places THEN tickwheel.never()
              WHEN pace_used >= a.burst THEN private.rested_at(a, pace_last) ELSE 0 END
$$;

-- How much of the present burst has been delivered.
CREATE FUNCTION private.used(a tickwheel.allowance, pace_last bigint, pace_used bigint, now bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT CASE WHEN now < private.rested_at(a, pace_last) THEN pace_used ELSE 0 END';

-- How many may be leased now, or NULL for any number.
CREATE FUNCTION private.allowed(a tickwheel.allowance, leases bigint, pace_last bigint, pace_used bigint, now bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT least(a.places - leases, a.burst - private.used(a, pace_last, pace_used, now))';

-- The first of a line, from a floor on.
CREATE FUNCTION private.first_in(its_queue bytea, its_kind text, its_name bytea, floor bigint[])
RETURNS TABLE (place bigint, id bigint) LANGUAGE sql STABLE AS $$
  SELECT place, id FROM tickwheel.lines
  WHERE queue = its_queue AND kind = its_kind AND name = its_name AND (place, id) >= (floor[1], floor[2])
  ORDER BY place, id LIMIT 1
$$;

CREATE FUNCTION private.book(its_queue bytea) RETURNS SETOF tickwheel.books LANGUAGE sql STABLE
AS 'SELECT * FROM tickwheel.books WHERE queue = its_queue ORDER BY revision DESC LIMIT 1';

CREATE FUNCTION private.first_gate(book tickwheel.books) RETURNS SETOF tickwheel.gates LANGUAGE sql STABLE AS $$
  SELECT * FROM tickwheel.gates
  WHERE queue = book.queue AND turn_at IS NOT NULL AND (turn_at, turn_number) >= (book.first_turn[1], book.first_turn[2])
  ORDER BY turn_at, turn_number LIMIT 1
$$;

-- Takes the lock, unless the run has it, and gives the queue a book if it has none.
CREATE FUNCTION private.open_book(c private.client, OUT book tickwheel.books) LANGUAGE plpgsql AS $$
DECLARE
  done text := pg_advisory_xact_lock(private.lock_key(c.queue, 'gates'));
BEGIN
  SELECT * INTO book FROM private.book(c.queue);
  IF NOT FOUND THEN
    INSERT INTO tickwheel.queues (queue, has_gates, has_outgrown_1) VALUES (c.queue, true, true)
    ON CONFLICT (queue) DO UPDATE SET has_gates = true, has_outgrown_1 = true;
    INSERT INTO tickwheel.books (queue) VALUES (c.queue) RETURNING * INTO book;
    -- The first count is best had while it is quick, since `stats` would make it under this lock.
    PERFORM private.tidy_tally(c)
    WHERE NOT EXISTS (SELECT FROM tickwheel.messages WHERE queue = c.queue AND written > 0 OFFSET 10000);
  END IF;
END $$;

CREATE FUNCTION private.close_book(opened tickwheel.books, book tickwheel.books) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF book IS DISTINCT FROM opened THEN
    book.revision := opened.revision + 1;
    WITH earlier AS (DELETE FROM tickwheel.books WHERE queue = opened.queue AND revision = opened.revision)
    INSERT INTO tickwheel.books SELECT book.*;
  END IF;
END $$;

-- A shift that only has its gate settled again.
CREATE FUNCTION private.nudge(group_name bytea) RETURNS tickwheel.shift LANGUAGE sql IMMUTABLE
AS 'SELECT (0, 0, 0, 0, group_name, NULL, NULL)::tickwheel.shift';

-- Adds shifts to the counts, and works out the turns of their gates, of which none comes before `earliest`.
-- A shift that adds a lease serves its gate. Shifts may come in any order, so a count may be negative for a time.
CREATE FUNCTION private.settle(c private.client, INOUT book tickwheel.books, shifts tickwheel.shift[], earliest bigint)
LANGUAGE plpgsql AS $$
DECLARE
  sums record;
BEGIN
  WITH summed AS (
    SELECT group_name AS name, sum(members) AS members, sum(leases) AS leases, sum(at_group) AS parked,
           sum(at_chain) AS at_chain, min(place) AS floor, count(*) FILTER (WHERE leases > 0) AS served,
           book.last_number + min(ordinality) AS first_number,
           book.last_number + max(ordinality) FILTER (WHERE leases > 0) AS served_number
    FROM unnest(shifts) WITH ORDINALITY GROUP BY group_name
  ), counted AS (
    SELECT s.name, g.place, g.own_limit IS DISTINCT FROM NULL AS has_own_limit, coalesce(g.held, 0) AS was_held,
           coalesce(g.own_limit, book.group_limit) AS allowance, s.served,
           coalesce(g.members, 0) + s.members AS members, coalesce(g.leases, 0) + s.leases AS leases,
           coalesce(g.parked, 0) + s.parked AS parked, least(g.floor, s.floor) AS floor,
           coalesce(g.pace_last, 0) AS pace_last, coalesce(g.pace_used, 0) AS pace_used,
           CASE WHEN s.served > 0 THEN c.now ELSE coalesce(g.served_at, 0) END AS served_at,
           coalesce(s.served_number, g.served_number, s.first_number) AS served_number
    FROM summed s LEFT JOIN LATERAL (
      SELECT ctid AS place, * FROM tickwheel.gates WHERE queue = c.queue AND name = s.name OFFSET 0) g ON true
    WHERE s.name IS NOT NULL OFFSET 0
  ), paced AS (
    SELECT name, place, was_held, allowance, members, leases, parked, served_at, served_number,
           NOT has_own_limit AND members = 0 AND leases = 0 AND parked = 0 AS is_unused,
           CASE WHEN parked = 0 AND members = 0 THEN NULL WHEN served = 0 OR parked <= 0 THEN floor
                ELSE coalesce((SELECT ARRAY[l.place, l.id] FROM private.first_in(c.queue, 'group', name, floor) l), floor)
           END AS floor,
           CASE WHEN served = 0 THEN pace_last ELSE greatest(pace_last, (c.clock + 999) / 1000) END AS pace_last,
           CASE WHEN served = 0 THEN pace_used WHEN (allowance).gap > 0
                THEN private.used(allowance, pace_last, pace_used, c.now) + served ELSE 1 END AS pace_used
    FROM counted OFFSET 0
  ), settled AS (
    SELECT *, CASE WHEN parked > 0 THEN greatest(opens_at, least(served_at, c.now), earliest) END AS turn_at,
           CASE WHEN parked > 0 THEN served_number END AS turn_number,
           CASE WHEN parked > 0 AND opens_at > c.now THEN parked ELSE 0 END AS held,
           CASE WHEN is_unused THEN private.rested_at(allowance, pace_last) END AS forget_at
    FROM (SELECT *, private.opens_at(allowance, leases, pace_last, pace_used) AS opens_at FROM paced OFFSET 0) opened
  ), forgotten AS (
    DELETE FROM tickwheel.gates WHERE ctid = ANY (ARRAY(SELECT place FROM settled WHERE forget_at <= c.now))
  ), changed AS (
    UPDATE tickwheel.gates g
    SET (members, leases, parked, held, pace_last, pace_used, served_at, served_number,
         turn_at, turn_number, forget_at, floor)
      = (s.members, s.leases, s.parked, s.held, s.pace_last, s.pace_used, s.served_at, s.served_number,
         s.turn_at, s.turn_number, s.forget_at, s.floor)
    FROM settled s WHERE g.ctid = s.place AND (s.forget_at <= c.now) IS NOT TRUE
  ), added AS (
    INSERT INTO tickwheel.gates
    SELECT members, leases, parked, held, pace_last, pace_used, served_at, served_number,
           turn_at, turn_number, forget_at, c.queue, name, floor
    FROM settled WHERE place IS NULL AND (forget_at <= c.now) IS NOT TRUE
  )
  SELECT * INTO sums
  FROM (SELECT sum(at_chain) AS at_chains, sum(parked) AS at_groups FROM summed) one,
       (SELECT coalesce(sum(held - was_held), 0) AS held,
               min(ARRAY[turn_at, turn_number]) FILTER (WHERE turn_at IS NOT NULL) AS first_turn FROM settled) other;
  book.at_chains := book.at_chains + sums.at_chains;
  book.at_groups := book.at_groups + sums.at_groups;
  book.held := book.held + sums.held;
  book.first_turn := least(book.first_turn, sums.first_turn);
  book.last_number := book.last_number + cardinality(shifts);
  book.forgotten := least(book.forgotten, c.now);
END $$;

-- Puts the first message of each of these chains back in the due order, if it is parked at its chain. One that
-- is locked is left for the next look, because a rollback would tell nobody.
CREATE FUNCTION private.call_chains(
  c private.client, INOUT book tickwheel.books, shifts tickwheel.shift[], OUT must_retry boolean
) LANGUAGE plpgsql AS $$
DECLARE
  ctids tid[];
  missed tickwheel.shift[];
BEGIN
  SELECT array_agg(m.ctid) FILTER (WHERE m.ctid IS NOT NULL),
         array_agg((0, 0, 0, 0, NULL, chains.chain, NULL)::tickwheel.shift) FILTER (WHERE m.ctid IS NULL)
  INTO ctids, missed
  FROM (SELECT DISTINCT chain FROM unnest(shifts) WHERE chain IS NOT NULL) chains
  CROSS JOIN private.first_in(c.queue, 'chain', chains.chain, '{0,0}') first
  LEFT JOIN LATERAL (
    SELECT ctid FROM tickwheel.messages WHERE id = first.id AND parked = 'chain' FOR UPDATE SKIP LOCKED) m ON true
  WHERE m.ctid IS NOT NULL OR (SELECT parked = 'chain' FROM tickwheel.messages WHERE id = first.id);
  IF ctids IS NOT NULL THEN
    UPDATE tickwheel.messages SET due = tickwheel.true_due(due), parked = NULL, written = DEFAULT
    WHERE ctid = ANY (ctids);
    book.at_chains := book.at_chains - cardinality(ctids);
  END IF;
  must_retry := missed IS NOT NULL;
  IF must_retry THEN
    INSERT INTO tickwheel.shifts (queue, shifts) VALUES (c.queue, missed);
  END IF;
END $$;

-- Takes a slice of the shifts that others have left.
CREATE FUNCTION private.take_shifts(
  c private.client, INOUT book tickwheel.books, OUT taken tickwheel.shift[], OUT has_more boolean
) LANGUAGE plpgsql AS $$
DECLARE
  slice record;
BEGIN
  -- One statement, so that the snapshot is the one in which the rows are read.
  SELECT array_agg(place) AS places, max(written) AS last_xid, max(through) >= 2 * c.max_batch AS has_more,
         pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS next_xid,
         ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint) AS pending
  INTO slice FROM (
    SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS through FROM (
      -- A shift takes about 50 bytes. To count them would be to fetch them all.
      SELECT s.* FROM tickwheel.unseen(book.era, book.next_xid, book.pending), LATERAL (
        SELECT ctid AS place, written, greatest(pg_column_size(shifts) / 64, 2) AS size FROM tickwheel.shifts
        WHERE queue = c.queue AND written BETWEEN low AND high ORDER BY written OFFSET 0
      ) s LIMIT c.max_batch
    ) first
  ) sized WHERE through - size < 2 * c.max_batch;
  has_more := slice.has_more IS TRUE;
  IF slice.places IS NULL THEN
    RETURN;
  END IF;
  WITH gone AS (DELETE FROM tickwheel.shifts WHERE ctid = ANY (slice.places) RETURNING shifts)
  SELECT ARRAY(SELECT unnest(shifts) FROM gone) INTO taken;

  IF book.era IS DISTINCT FROM tickwheel.started() THEN
    SELECT tickwheel.started(), 0, '{}' INTO book.era, book.next_xid, book.pending;
  END IF;
  book.next_xid := least(slice.next_xid, CASE WHEN has_more THEN greatest(book.next_xid, slice.last_xid) END);
  -- This transaction may leave more, and its own snapshot does not list it.
  book.pending := ARRAY(
    SELECT DISTINCT xid FROM unnest(slice.pending || tickwheel.xid() || CASE WHEN has_more THEN book.pending END) xid
    WHERE xid < book.next_xid);
END $$;

-- Does a slice of bringing the gates up to date: with the shifts of others, with a new limit for all, and with the
-- time. `again` is when it has more to do.
CREATE FUNCTION private.follow(c private.client, INOUT book tickwheel.books, OUT again bigint)
LANGUAGE plpgsql AS $$
DECLARE
  result record := private.take_shifts(c, book);
  shifts tickwheel.shift[] := result.taken;
  nudges tickwheel.shift[];
  names record;
BEGIN
  book := result.book;
  again := CASE WHEN result.has_more THEN c.now END;
  nudges := ARRAY(
    SELECT private.nudge(name) FROM tickwheel.gates
    WHERE queue = c.queue AND forget_at BETWEEN book.forgotten AND c.now ORDER BY forget_at LIMIT c.max_batch);
  IF cardinality(nudges) < c.max_batch AND (nudges <> '{}' OR shifts IS NOT NULL) THEN
    book.forgotten := c.now;
  END IF;
  IF book.review IS NOT NULL THEN
    SELECT (array_agg(name))[c.max_batch] AS last,
           array_agg(private.nudge(name)) FILTER (WHERE num_nonnulls(turn_at, forget_at) > 0) AS nudges
    INTO names FROM (
      SELECT * FROM tickwheel.gates WHERE queue = c.queue AND name > book.review ORDER BY name LIMIT c.max_batch) slice;
    nudges := nudges || names.nudges;
    book.review := names.last;
    again := CASE WHEN book.review IS NOT NULL THEN c.now ELSE again END;
  END IF;
  IF shifts || nudges <> '{}' THEN
    book := private.settle(c, book, shifts || nudges, NULL);
  END IF;
  IF book.at_chains > 0 AND shifts <> '{}' THEN
    result := private.call_chains(c, book, shifts);
    book := result.book;
    again := coalesce(again, CASE WHEN result.must_retry THEN private.next_look(c.now, c.now) END);
  END IF;
END $$;

-- The same as a step of its own. Returns whether that was all.
CREATE FUNCTION private.tidy_gates(c private.client) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  opened tickwheel.books := private.open_book(c);
  result record := private.follow(c, opened);
BEGIN
  PERFORM private.close_book(opened, result.book);
  RETURN result.again IS DISTINCT FROM c.now;
END $$;

CREATE FUNCTION private.has_gates(its_queue bytea) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM tickwheel.queues WHERE queue = its_queue AND has_gates)
      OR EXISTS (SELECT FROM tickwheel.shifts WHERE queue = its_queue);
END $$;
