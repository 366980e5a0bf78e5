-- The library's one entry.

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

  IF s.kind IN ('insert', 'claim', 'resend') THEN
    IF s.kind = 'insert' THEN
      result := private.insert(c, b, s, drafts[s.first:s.last]);
    ELSIF s.kind = 'claim' THEN
      result := private.claim(c, b, s.most);
    ELSE
      result := private.resend(c, b, s);
    END IF;
    b := result.b;
    answer := result.answer;
    RETURN;
  END IF;

  CASE s.kind
  WHEN 'ack' THEN
    answer := private.ack(c, s);
  WHEN 'act' THEN
    answer := private.act(c, s);
  WHEN 'get' THEN
    answer := ARRAY[private.find(c, s.id, s.key, false)];
  WHEN 'list' THEN
    answer := ARRAY[private.next_look(c.now, least(b.leased[1], b.expiring[1])),
                    caught_up::integer];
  WHEN 'count' THEN
    answer := private.count(c, b, s);
  WHEN 'purge' THEN
    answer := private.purge(c, s);
  WHEN 'remove_dead' THEN
    PERFORM private.find(c, s.id, NULL, false);
    answer := ARRAY[private.remove_dead(c, s.id)::integer];
  WHEN 'pause' THEN
    INSERT INTO tickwheel.queues (queue, paused) VALUES (c.queue, s.paused)
    ON CONFLICT (queue) DO UPDATE SET paused = s.paused;
    PERFORM pg_notify(tickwheel.channel(c.queue), '0 - -') WHERE NOT s.paused;
    answer := '{}';
  WHEN 'open' THEN
    answer := ARRAY[private.open(c, s.creates)::integer];
  END CASE;
END $$;

-- The same, message by message. One whose row or key is locked is answered with 'locked'.
CREATE FUNCTION private.take_step_carefully(
  c private.client, INOUT b private.bookmark, s private.step, drafts private.draft[],
  OUT answer text[]
) LANGUAGE plpgsql AS $$
DECLARE
  result record;
BEGIN
  FOR n IN coalesce(s.first, 1)..coalesce(s.last, 1) LOOP
    s.first := n;
    s.last := n;
    BEGIN
      result := private.take_step(c, b, s, drafts);
      b := result.b;
      answer := answer || result.answer;
    EXCEPTION WHEN lock_not_available THEN
      answer := answer || '{locked,NULL,NULL}'::text[];
    END;
  END LOOP;
END $$;

-- Takes a client's steps in one transaction. Returns the messages and the answer of each; and last the
-- clock, the news, whether there is a memo, and the bookmark.
--
-- Repeats. A client numbers its runs, and sends one again if the reply is lost. The memo holds the
-- answers, so a repeat changes nothing.
--
-- Locks. The runs on a queue go side by side, and fail rather than wait long for a row or a key. The
-- client then sends the run again as `careful`. That one runs alone, so it cannot deadlock, and any
-- lock that it meets is held by a caller's transaction: it refuses those messages, and serves the
-- others. A run that must keep to `max_len` is `alone` too.
CREATE FUNCTION private.run(
  client text, steps text, bookmark text,
  times bigint[], delays bigint[], times_to_live bigint[],
  keys bytea[], extras bytea[], payloads bytea[]
) RETURNS SETOF private.reply LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan SET lock_timeout = 0
AS $$
DECLARE
  c private.client := jsonb_populate_record(NULL::private.client, client::jsonb);
  b private.bookmark := bookmark::private.bookmark;
  gate bigint := hashtextextended(tickwheel.channel(c.queue), 0);
  s private.step;
  drafts private.draft[];
  memo record;
  answers text[] := '{}';
  answer text[];
  result record;
  reply private.reply;
  blank CONSTANT private.reply := NULL;
  bytes bigint := c.max_bytes;
  n integer := 0;
  writes boolean;
BEGIN
  IF NOT tickwheel.serves(c.version) THEN
    RAISE 'the schema has version %, and the client knows %', tickwheel.version(), c.version
    USING ERRCODE = 'TW001';
  END IF;
  IF c.careful THEN
    -- A table that is locked, as by REINDEX or a migration, is no reason to refuse a message.
    PERFORM set_config('lock_timeout', c.patience::text, true);
    LOCK tickwheel.messages, tickwheel.dead_letters, tickwheel.graveyards, tickwheel.queues,
         tickwheel.memos IN ROW EXCLUSIVE MODE;
  END IF;
  PERFORM set_config('lock_timeout', c.patience::text, true), pg_advisory_xact_lock(c.id),
          CASE WHEN c.alone OR c.careful THEN pg_advisory_xact_lock(gate)
               ELSE pg_advisory_xact_lock_shared(gate) END,
          set_config('lock_timeout', CASE WHEN c.careful THEN '2ms' ELSE '25ms' END, true);
  c.clock := tickwheel.clock();
  c.now := c.clock / 1000;

  SELECT m.serial, m.answers INTO memo FROM tickwheel.memos m
  WHERE m.client = c.id AND m.serial >= c.serial LIMIT 1;
  IF memo.serial > c.serial THEN
    RAISE 'a later run has overtaken this one';
  ELSIF memo.serial IS NULL AND payloads <> '{}' THEN
    drafts := ARRAY(
      SELECT (coalesce(d.at, private.after(c.clock, d.delay)), d.time_to_live, NULL, NULL, NULL, NULL,
              d.key, NULL, d.extras, d.payload)::private.draft
      FROM unnest(times, delays, times_to_live, keys, extras, payloads)
        d(at, delay, time_to_live, key, extras, payload));
  END IF;

  FOR s IN SELECT * FROM jsonb_populate_recordset(NULL::private.step, steps::jsonb) LOOP
    n := n + 1;
    IF memo.serial IS NOT NULL THEN
      answer := memo.answers[n];
    ELSE
      IF c.careful THEN
        result := private.take_step_carefully(c, b, s, drafts);
      ELSE
        result := private.take_step(c, b, s, drafts);
      END IF;
      b := result.b;
      answer := result.answer;
      answers[n] := answer;
    END IF;

    IF s.kind = 'claim' AND answer[2] <> '0' THEN
      -- After a lost reply, a lease may have lapsed since, and even be somebody else's.
      RETURN QUERY
      SELECT * FROM private.read(answer[3:2 + answer[2]::integer]::bigint[], c.receipt, c.now, false);
    ELSIF s.kind IN ('get', 'list') AND answer[1] <> 'locked' THEN
      -- A read that does not fit this reply, or is part of a repeat, is asked again.
      IF bytes <= 0 OR memo.serial IS NOT NULL THEN
        answer := NULL;
      ELSE
        FOR reply IN
          SELECT * FROM private.read(answer::bigint[], NULL, NULL, false) WHERE s.kind = 'get'
          UNION ALL SELECT * FROM private.list(c, b, s, bytes) WHERE s.kind = 'list'
        LOOP
          bytes := bytes - octet_length(reply.payload);
          RETURN NEXT reply;
        END LOOP;
      END IF;
    END IF;
    reply := blank;
    reply.answer := answer;
    RETURN NEXT reply;
  END LOOP;

  -- If the client has yet to send COMMIT and is cut off, its locks must not stop the others for long.
  PERFORM set_config('lock_timeout', c.patience::text, true),
          set_config('idle_in_transaction_session_timeout', c.patience::text, true);
  writes := pg_current_xact_id_if_assigned() IS NOT NULL;
  IF writes THEN
    WITH earlier AS (DELETE FROM tickwheel.memos m WHERE m.client = c.id AND m.serial >= c.last_memo)
    INSERT INTO tickwheel.memos VALUES (c.id, c.serial, c.now + c.memo_life, answers);
  END IF;
  reply := blank;
  -- A repeat cannot tell what the first try wrote, so it has all who wait look again.
  reply.answer := c.clock || CASE WHEN memo.serial IS NULL THEN private.announce(c) ELSE '{0,0}' END
                  || writes::integer::bigint;
  reply.bookmark := b;
  RETURN NEXT reply;
END $$;
