-- Reading, counting and purging. A STABLE function reads all from one snapshot.

CREATE FUNCTION private.as_reply(m tickwheel.messages, more boolean) RETURNS SETOF private.reply LANGUAGE sql STABLE AS $$
  SELECT NULL::text[], NULL::text, m.id, tickwheel.true_due(m.due), m.attempts, m.lease_end, m.slot, m.remaining,
         m.ended, m.start, m.time_to_live, NULL::bigint, NULL::bigint, NULL::text, m.key, m.schedule, m.headers,
         m.error, m.payload, m.sent, m.first_due, m.resent_from, m.group_name, m.chain, array_send(m.failures),
         m.expires, more
$$;

-- Live messages, in no order.
CREATE FUNCTION private.read(ids bigint[], more boolean) RETURNS SETOF private.reply LANGUAGE sql STABLE
AS 'SELECT r.* FROM tickwheel.messages m, private.as_reply(m, more) r WHERE m.id = ANY (ids)';

-- The live messages among `ids`, or as many of the first as come to `bytes`. Each says whether that left
-- out `more`.
CREATE FUNCTION private.get(c private.client, ids bigint[], bytes bigint)
RETURNS SETOF private.reply LANGUAGE plpgsql STABLE AS $$
DECLARE
  fitting bigint[];
  more boolean;
BEGIN
  SELECT array_agg(id) FILTER (WHERE before < bytes), bool_or(before >= bytes) INTO fitting, more FROM (
    SELECT id, sum(octet_length(payload)) OVER (ORDER BY id) - octet_length(payload) AS before
    FROM tickwheel.messages WHERE id = ANY (ids) AND queue = c.queue) sizes;
  RETURN QUERY SELECT * FROM private.read(fitting, more);
END $$;

-- One page of a pile, in no order.
CREATE FUNCTION private.list(c private.client, b private.bookmark, s private.step, bytes bigint)
RETURNS SETOF private.reply LANGUAGE plpgsql STABLE AS $$
DECLARE
  after bigint[] := greatest(s.place, CASE s.pile
    WHEN 'waiting' THEN ARRAY[b.waiting[1], b.waiting[2] - 1]
    WHEN 'leased' THEN ARRAY[b.leased[1], b.leased[2] - 1] END);
  m record;
  ids bigint[] := '{}';
  more boolean := false;
BEGIN
  FOR m IN
    (SELECT id, size FROM (
       (SELECT due, id, octet_length(payload) AS size FROM tickwheel.messages
        WHERE queue = c.queue AND lease_end IS NULL AND (due, id) > (after[1], after[2]) AND due <= tickwheel.never()
        ORDER BY due, id LIMIT s.most + 1)
       UNION ALL
       (SELECT tickwheel.true_due(due), id, octet_length(payload) FROM tickwheel.messages
        WHERE queue = c.queue AND lease_end IS NULL AND due >= tickwheel.aside()
          AND (due, id) > (s.place[1] + tickwheel.aside(), s.place[2])
        ORDER BY due, id LIMIT s.most + 1)
     ) with_parked WHERE s.pile = 'waiting' ORDER BY due, id LIMIT s.most + 1)
    UNION ALL
    (SELECT id, octet_length(payload) FROM tickwheel.messages
     WHERE s.pile = 'leased' AND queue = c.queue
       AND (lease_end, id) > (after[1], after[2]) AND lease_end IS NOT NULL
     ORDER BY lease_end, id LIMIT s.most + 1)
    UNION ALL
    (SELECT id, octet_length(payload) FROM tickwheel.messages
     WHERE s.pile = 'series' AND queue = c.queue AND schedule IS NOT NULL
       AND after[1] = 0 AND id > after[2]
     ORDER BY id LIMIT s.most + 1)
    UNION ALL
    (SELECT id, octet_length(payload) FROM tickwheel.dead_letters
     WHERE s.pile = 'dead' AND queue = c.queue AND rank > after[1]
     ORDER BY rank LIMIT s.most + 1)
  LOOP
    more := cardinality(ids) = s.most OR bytes <= 0;
    EXIT WHEN more;
    ids := ids || m.id;
    bytes := bytes - m.size;
  END LOOP;
  IF s.pile = 'dead' THEN
    RETURN QUERY
    SELECT NULL::text[], NULL::text, id, due, attempts, NULL::bigint,
           slot, NULL::bigint, NULL::bigint, NULL::bigint, time_to_live, rank, died, reason,
           key, NULL::bytea, headers, error, payload,
           sent, first_due, resent_from, group_name, chain, array_send(failures), NULL::bigint, more
    FROM tickwheel.dead_letters WHERE id = ANY (ids);
  ELSE
    RETURN QUERY SELECT * FROM private.read(ids, more);
  END IF;
END $$;

-- Counts up to `s.most` messages of the due order after `s.place`, and adds all else that `stats` needs.
-- `figures.rs` reads it.
CREATE FUNCTION private.count(c private.client, b private.bookmark, s private.step)
RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
  after bigint[];
  book tickwheel.books;
BEGIN
  -- A message that has been written since the floors were set must not pass for a delayed one.
  b := private.lower_floors(c, b);
  after := greatest(s.place, ARRAY[b.waiting[1], b.waiting[2] - 1]);
  SELECT * INTO book FROM private.book(c.queue);
  RETURN (SELECT to_json(figures) FROM (
    SELECT counts.*, ready.*, leased.count AS leased, yard.letters, yard.dropped, q.paused, q.history, q.max_history,
           book.queue_limit, book.group_limit,
           book.at_chains + book.at_groups AS parked, book.at_chains + book.held AS held,
           private.opens_at(book.queue_limit, leased.count, book.pace_last, book.pace_used) AS opens_at,
           (SELECT place FROM private.first_gate(book) g, private.first_in(c.queue, 'group', g.name, g.floor)
            WHERE g.parked > g.held) AS first_at_gate,
           least(leased.first_due, (SELECT place FROM private.first_in(c.queue, 'returned', '', '{0,0}')), (
             SELECT tickwheel.true_due(due) FROM tickwheel.messages
             WHERE book.at_chains + book.at_groups > 0
               AND queue = c.queue AND lease_end IS NULL AND due >= tickwheel.aside()
             ORDER BY due LIMIT 1)) AS first_aside
    FROM private.counts(c.queue) counts, (
      SELECT count(*) AS ready, min(due) AS first_ready,
             CASE WHEN count(*) = s.most THEN max(ARRAY[due, id]) END AS place
      FROM (SELECT due, id FROM tickwheel.messages
            WHERE queue = c.queue AND lease_end IS NULL AND (due, id) > (after[1], after[2]) AND due <= c.now
            ORDER BY due, id LIMIT s.most) slice
    ) ready, (
      SELECT count(*), min(due) AS first_due FROM tickwheel.messages WHERE queue = c.queue AND lease_end >= b.leased[1]
    ) leased
    LEFT JOIN private.graveyard(c.queue) yard ON true
    LEFT JOIN tickwheel.queues q ON q.queue = c.queue
  ) figures);
END $$;

-- Answers with how many it has removed, and with the `Mark` to go on from if there may be more.
CREATE FUNCTION private.purge(c private.client, s private.step)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
  ids bigint[];
  removed bigint;
  place bigint[];
BEGIN
  IF s.pile = 'dead' THEN
    s.newest := coalesce(s.newest, (SELECT last_rank FROM private.graveyard(c.queue)));
    WITH gone AS (
      DELETE FROM tickwheel.dead_letters WHERE id = ANY (ARRAY(
        SELECT id FROM tickwheel.dead_letters
        WHERE queue = c.queue AND rank > s.place[1] AND rank <= s.newest
        ORDER BY rank LIMIT c.max_batch FOR UPDATE))
      RETURNING rank
    )
    SELECT count(*), ARRAY[max(rank), 0] INTO removed, place FROM gone;
    PERFORM private.count_dead(c, 0, removed) WHERE removed > 0;
  ELSE
    s.newest := coalesce(s.newest, nextval('tickwheel.ids'));
    SELECT array_agg(id), max(ARRAY[due, id]) INTO ids, place FROM (
      SELECT due, id FROM tickwheel.messages
      WHERE queue = c.queue AND lease_end IS NULL AND (due, id) > (s.place[1], s.place[2])
        AND due < 2 * tickwheel.aside() AND id <= s.newest
      ORDER BY due, id LIMIT c.max_batch FOR UPDATE SKIP LOCKED) slice;
    removed := cardinality((private.leave(c, ids, NULL, private.removal('purged'), c.now)).gone);
    IF removed < c.max_batch AND s.place <> '{0,0}' AND private.has_gates(c.queue) THEN
      -- Between two slices a chain may have called its next message, which then lies behind the mark.
      RETURN ARRAY[removed, s.newest, 0, 0];
    END IF;
  END IF;
  RETURN CASE WHEN removed = c.max_batch THEN ARRAY[removed, s.newest] || place
              ELSE ARRAY[removed] END;
END $$;
