-- Reading, counting and purging. A STABLE function reads all from one snapshot.

-- Live messages, in no order. With a receipt, only those that are leased under it.
CREATE FUNCTION private.read(ids bigint[], its_receipt bigint, now bigint, more boolean)
RETURNS SETOF private.reply LANGUAGE sql STABLE AS $$
  SELECT NULL::text[], NULL::text, id, due, attempts, lease_end, slot, remaining, ended, start,
         time_to_live, NULL::bigint, NULL::bigint, NULL::text, key, schedule, headers, error, payload, more
  FROM tickwheel.messages
  WHERE id = ANY (ids) AND (its_receipt IS NULL OR private.is_held(receipt, lease_end, its_receipt, now))
$$;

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
  RETURN QUERY SELECT * FROM private.read(fitting, NULL, NULL, more);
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
    (SELECT id, octet_length(payload) AS size FROM tickwheel.messages
     WHERE s.pile = 'waiting' AND queue = c.queue AND lease_end IS NULL
       AND (due, id) > (after[1], after[2]) AND due <= tickwheel.never()
     ORDER BY due, id LIMIT s.most + 1)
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
           key, NULL::bytea, headers, error, payload, more
    FROM tickwheel.dead_letters WHERE id = ANY (ids);
  ELSE
    RETURN QUERY SELECT * FROM private.read(ids, NULL, NULL, more);
  END IF;
END $$;

-- Counts up to `s.most` ready messages after `s.place`. Answers with their number, the first due time,
-- and the place to go on from if there may be more; then with the live and the leased messages, the dead
-- and the dropped letters, and whether the queue is paused.
CREATE FUNCTION private.count(c private.client, b private.bookmark, s private.step)
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
DECLARE
  after bigint[];
BEGIN
  -- A message that has been written since the floors were set must not pass for a delayed one.
  b := private.lower_floors(c, b);
  after := greatest(s.place, ARRAY[b.waiting[1], b.waiting[2] - 1]);
  RETURN (
    SELECT ARRAY[count(*), min(due)]
           || CASE WHEN count(*) = s.most THEN max(ARRAY[due, id]) ELSE '{NULL,NULL}' END
    FROM (SELECT due, id FROM tickwheel.messages
          WHERE queue = c.queue AND lease_end IS NULL AND (due, id) > (after[1], after[2]) AND due <= c.now
          ORDER BY due, id LIMIT s.most) slice
  ) || ARRAY[
    private.length(c),
    (SELECT count(*) FROM tickwheel.messages WHERE queue = c.queue AND lease_end >= b.leased[1]),
    (SELECT letters FROM private.graveyard(c.queue)),
    (SELECT dropped FROM private.graveyard(c.queue)),
    (SELECT paused::integer FROM tickwheel.queues WHERE queue = c.queue)
  ];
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
        AND due <= tickwheel.never() AND id <= s.newest
      ORDER BY due, id LIMIT c.max_batch FOR UPDATE SKIP LOCKED) slice;
    removed := (SELECT count(*) FROM private.leave(c, ids));
  END IF;
  RETURN CASE WHEN removed = c.max_batch THEN ARRAY[removed, s.newest] || place
              ELSE ARRAY[removed] END;
END $$;
