-- A warning is all that tells of a commit that has stopped waiting for the synchronous standby.
CREATE FUNCTION private.mind_the_standby() RETURNS text LANGUAGE sql
AS $$ SELECT set_config('client_min_messages', 'warning', true) $$;

-- The library's entry. It takes a client's steps in one transaction, and returns the messages and the
-- answer of each; and last the clock, the news, whether there is a memo, `calm_since`, the notices
-- and the bookmark.
--
-- A client numbers its runs, and sends one again if the reply is lost. The memo holds the bookmark and the
-- answers to all steps that are meant to change something, so a repeat does not take those twice. Reads
-- are taken again, and so is a claim, unless there are leases to adopt.
--
-- Such a run writes its memo even if it has changed nothing. Its answers may rest on a commit that no
-- synchronous standby has yet, as after a restart, and only a commit that writes waits for the standby.
CREATE FUNCTION private.run(
  client text, steps text, bookmark text,
  times bigint[], delays bigint[], times_to_live bigint[],
  keys bytea[], extras bytea[], payloads bytea[], groups bytea[], chains bytea[]
) RETURNS SETOF private.reply LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan SET lock_timeout = 0
AS $$
<<run>>
DECLARE
  c private.client := jsonb_populate_record(NULL::private.client, client::jsonb);
  b private.bookmark := bookmark::private.bookmark;
  era CONSTANT bigint := tickwheel.started();
  s private.step;
  drafts private.draft[];
  memo record;
  repeats boolean;
  adopted bigint[];
  answers text[] := '{NULL}';
  answer text[];
  result record;
  reply private.reply;
  blank CONSTANT private.reply := NULL;
  bytes bigint := c.max_bytes;
  n integer := 1;
  changes boolean;
  writes boolean;
  done text;
BEGIN
  IF NOT tickwheel.serves(c.version) THEN
    RAISE 'the schema has version %, and the client knows %', tickwheel.version(), c.version
    USING ERRCODE = 'TW001';
  END IF;
  done := private.pass_door(c);
  IF private.is_new_era() THEN
    PERFORM private.begin_era();
  END IF;
  c.clock := tickwheel.clock();
  c.now := c.clock / 1000;
  c.alone := false;

  SELECT m.serial, m.answers INTO memo FROM tickwheel.memos m
  WHERE m.client = c.id AND m.serial > c.last_memo ORDER BY m.serial DESC LIMIT 1;
  c.unheard := FOUND;
  writes := c.unheard;
  repeats := c.unheard AND memo.serial = c.serial;
  IF memo.serial > c.serial THEN
    RAISE 'a later run has overtaken this one';
  ELSIF memo.answers[1] IS NOT NULL THEN
    b := memo.answers[1]::private.bookmark;
  END IF;
  IF b.era IS DISTINCT FROM era THEN
    b := NULL;
    b.era := era;
  END IF;
  IF c.unheard THEN
    result := private.adopt(c, b, coalesce(
      jsonb_path_query_first(steps::jsonb, '$[*] ? (@.kind == "claim").most')::integer, 0));
    b := result.b;
    adopted := result.kept;
  END IF;
  IF NOT repeats AND payloads <> '{}' THEN
    drafts := ARRAY(
      SELECT private.new_draft(coalesce(d.at, private.after(c.clock, d.delay)), d.time_to_live,
                               d.key, d.extras, d.payload, c.now, d.group_name, d.chain)
      FROM unnest(times, delays, times_to_live, keys, extras, payloads, groups, chains)
        d(at, delay, time_to_live, key, extras, payload, group_name, chain));
  END IF;
  IF private.must_look(b.trimmed_at, c.now) THEN
    b := private.trim_history(c, b);
  END IF;

  FOR s IN SELECT * FROM jsonb_populate_recordset(NULL::private.step, steps::jsonb) LOOP
    n := n + 1;
    changes := s.kind NOT IN ('claim', 'get', 'get_all', 'list', 'count', 'open', 'groups', 'history', 'consumers');
    IF repeats AND changes THEN
      answer := memo.answers[n];
    ELSIF s.kind = 'claim' AND adopted <> '{}' THEN
      answer := ARRAY[c.now, 0];
      RETURN QUERY SELECT * FROM private.read(adopted, false);
    ELSIF c.careful THEN
      result := private.take_step_carefully(c, b, s, drafts);
      b := result.b;
      answer := result.answer;
      c.alone := result.alone;
    ELSE
      result := private.take_step(c, b, s, drafts);
      b := result.b;
      answer := result.answer;
    END IF;

    IF changes THEN
      answers[n] := answer;
      writes := true;
    ELSIF answer[1] = 'locked' THEN
      NULL;
    ELSIF s.kind = 'claim' AND answer[2] <> '0' THEN
      RETURN QUERY SELECT r.* FROM tickwheel.messages m, private.as_reply(m, false) r
      WHERE m.queue = c.queue AND m.written = tickwheel.xid() AND m.receipt = c.receipt;
      writes := true;
    ELSIF s.kind IN ('get', 'get_all', 'list', 'history') AND bytes <= 0 THEN
      -- A read that does not fit this reply is asked again.
      answer := NULL;
    ELSIF s.kind IN ('get', 'get_all', 'list', 'history') AND answer IS NOT NULL THEN
      FOR reply IN
        SELECT * FROM private.read(answer::bigint[], false) WHERE s.kind = 'get'
        UNION ALL SELECT * FROM private.get(c, s.ids, bytes) WHERE s.kind = 'get_all'
        UNION ALL SELECT * FROM private.list(c, b, s, bytes) WHERE s.kind = 'list'
        UNION ALL SELECT * FROM private.recall(c, s, bytes) WHERE s.kind = 'history'
      LOOP
        bytes := bytes - octet_length(reply.payload);
        RETURN NEXT reply;
      END LOOP;
    END IF;
    reply := blank;
    reply.answer := answer;
    RETURN NEXT reply;
  END LOOP;

  done := private.wait_for_locks(CASE WHEN c.shares THEN 25 ELSE c.patience END);
  -- The client may have given up on a slow run, whose bookmark must not be lost.
  writes := writes OR b.next_xid IS NOT NULL AND private.has_taken(c.patience / 2);
  result := private.announce(c, b);
  reply := blank;
  reply.bookmark := result.b;
  answers[1] := reply.bookmark;
  IF repeats THEN
    UPDATE tickwheel.memos m SET answers = run.answers WHERE m.client = c.id AND m.serial = c.serial;
  ELSIF writes THEN
    WITH earlier AS (DELETE FROM tickwheel.memos m WHERE m.client = c.id AND m.serial >= c.last_memo)
    INSERT INTO tickwheel.memos VALUES (c.id, c.serial, c.now + c.memo_life, answers);
  END IF;
  -- This run cannot tell what an unheard one wrote, so it has all who wait look again.
  reply.answer := c.clock::text || CASE WHEN c.unheard THEN '{0,0}' ELSE result.news::text[] END
                  || writes::integer::text || private.calm_since(b)::text || private.take('tickwheel.notices');
  RETURN NEXT reply;

  -- A client that freezes or is cut off before the commit must not keep its locks for long.
  done := set_config('idle_in_transaction_session_timeout', c.patience::text, true);
  IF version() LIKE '%linux%' THEN
    done := set_config('tcp_user_timeout', c.patience::text, true);
  END IF;
  done := private.mind_the_standby();
END $$;
