-- The effects of `rules/life.rs`, and the lapses and expiries that happen while nobody looks.

CREATE FUNCTION private.lines_of(ids bigint[]) RETURNS SETOF tickwheel.lines LANGUAGE sql STABLE AS $$
  SELECT l.* FROM tickwheel.messages m,
    tickwheel.lines_of(m.queue, m.id, m.due, m.first_due, m.has_turn, m.parked, m.group_name, m.chain) l
  WHERE m.id = ANY (ids)
$$;

-- The effects 'return' and 'refund'.
CREATE FUNCTION private.give_back(c private.client, ids bigint[], r private.rule, at bigint, times bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  changed record;
  done text;
BEGIN
  IF r.puts_off THEN
    INSERT INTO tickwheel.lines
    SELECT due, id, queue, 'returned', '' FROM tickwheel.messages WHERE id = ANY (ids) AND first_due IS NULL;
  END IF;
  WITH returned AS (
    UPDATE tickwheel.messages
    SET due = coalesce(times[private.place(id, ids)], due), expires = int8larger(expires, at),
        error = coalesce(r.error, error), attempts = attempts - (r.effect = 'refund')::integer,
        first_due = coalesce(first_due, CASE WHEN r.puts_off THEN due END),
        failures = CASE WHEN r.fails THEN private.with_failure(
          failures, (attempts, at, leased_by, r.error), c.max_failures) ELSE failures END,
        lease_end = NULL, receipt = NULL, lapse = NULL, leased_by = NULL, written = DEFAULT
    WHERE id = ANY (ids)
    RETURNING group_name, cardinality(failures) AS failures
  )
  SELECT count(*) AS messages, count(*) FILTER (WHERE failures = 1) AS first_failures,
         array_agg(tickwheel.departure(0, at, NULL, group_name, NULL)) FILTER (WHERE group_name IS NOT NULL) AS shifts
  INTO changed FROM returned;
  IF r.fails THEN
    INSERT INTO tickwheel.changes (queue, failed, retrying) VALUES (c.queue, changed.messages, changed.first_failures);
  END IF;
  IF changed.shifts IS NOT NULL THEN
    INSERT INTO tickwheel.shifts (queue, shifts) VALUES (c.queue, changed.shifts);
  END IF;
  IF (SELECT has_gates FROM tickwheel.queues WHERE queue = c.queue) THEN
    done := private.wake(c, 0);
  END IF;
END $$;

-- The effect 'move'. It takes a message out of its group's line, and to a new place in its chain's. One that was
-- evicted after this client read the clock stays, for its expiry is gone.
CREATE FUNCTION private.move(c private.client, ids bigint[], at bigint, times bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  tied bigint[];
  shifts tickwheel.shift[];
BEGIN
  SELECT array_agg(id), array_agg(tickwheel.departure(0, NULL, parked, group_name, chain)) INTO tied, shifts
  FROM tickwheel.messages WHERE id = ANY (ids) AND (parked IS NOT NULL OR chain IS NOT NULL);
  IF tied IS NOT NULL THEN
    PERFORM tickwheel.unfile(ARRAY(SELECT l FROM private.lines_of(tied) l)), private.wake(c, 0);
    INSERT INTO tickwheel.shifts (queue, shifts) VALUES (c.queue, shifts);
  END IF;
  UPDATE tickwheel.messages
  SET ended = NULL, parked = NULL, evicted = NULL, written = DEFAULT, (due, expires, slot, start) = (
    SELECT new_time, private.expiry(new_time, time_to_live),
           CASE WHEN ended IS NULL THEN slot ELSE new_time END,
           CASE WHEN ended IS NOT NULL THEN NULL WHEN start <> slot THEN start
                WHEN schedule IS NOT NULL AND greatest(new_time, at) < slot THEN slot END
    FROM (SELECT times[private.place(id, ids)] OFFSET 0) own(new_time))
  WHERE id = ANY (ids);
  IF tied IS NOT NULL THEN
    INSERT INTO tickwheel.lines SELECT * FROM private.lines_of(tied);
  END IF;
  IF c.by_caller THEN
    PERFORM private.announce_later(ids[1]);
  END IF;
END $$;

-- Applies a rule, which happens `at` and may name a time for each, to locked messages whose `ids` rise.
-- Returns the next occurrence, if it ends a single message that has one.
CREATE FUNCTION private.apply(c private.client, ids bigint[], r private.rule, at bigint, times bigint[])
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  done text;
BEGIN
  CASE r.effect
  WHEN 'end', 'remove' THEN
    RETURN (private.leave(c, ids, NULL, r, at)).successors[1];
  WHEN 'return', 'refund' THEN
    done := private.give_back(c, ids, r, at, times);
  WHEN 'move' THEN
    done := private.move(c, ids, at, times);
  WHEN 'hold' THEN
    UPDATE tickwheel.messages
    SET lease_end = greatest(lease_end, times[private.place(id, ids)]),
        error = coalesce(r.error, error), written = DEFAULT
    -- A write would fail the acknowledgement in a handler's transaction that has an earlier snapshot.
    WHERE id = ANY (ids) AND (lease_end < times[private.place(id, ids)] OR r.error IS NOT NULL);
  END CASE;
  RETURN NULL;
END $$;

-- Lets a message's lease lapse, and then the message expire, if their times have come.
CREATE FUNCTION private.bring_up_to_date(c private.client, message bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  m record;
  lapsed bytea := convert_to(c.lease_lapsed, 'UTF8');
  done text;
BEGIN
  SELECT lease_end, lapse, expires, attempts, evicted INTO m FROM tickwheel.messages WHERE id = message FOR UPDATE;
  IF m.lease_end > c.now THEN
    RETURN;
  ELSIF m.lease_end IS NOT NULL THEN
    done := CASE WHEN c.by_caller IS NOT TRUE THEN private.notice(message, m.attempts, 'lapsed') END;
    IF m.lapse IS NULL THEN
      done := private.leave(c, ARRAY[message], NULL, ('end', 'out of attempts', lapsed, NULL, true, false), m.lease_end);
      RETURN;
    END IF;
    done := private.give_back(c, ARRAY[message], ('return', NULL, lapsed, NULL, true, true), m.lease_end,
                              ARRAY[private.capped(m.lease_end + m.lapse)]);
  END IF;
  IF m.evicted THEN
    done := private.leave(c, ARRAY[message], NULL, private.death('over length'), m.expires);
  ELSIF m.expires <= c.now THEN
    done := private.notice(message, m.attempts, 'expired');
    done := private.leave(c, ARRAY[message], NULL, private.death('expired'), greatest(m.expires, m.lease_end));
  END IF;
END $$;

-- The id of a live message, which is named by its id or its key, once it is up to date.
CREATE FUNCTION private.find(c private.client, message bigint, its_key bytea, locks boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  changes_at bigint;
BEGIN
  LOOP
    IF its_key IS NOT NULL THEN
      SELECT id INTO message FROM tickwheel.messages
      WHERE queue = c.queue AND key = its_key AND holds_key;
      EXIT WHEN NOT FOUND;
    END IF;
    IF locks THEN
      SELECT coalesce(lease_end, expires) INTO changes_at
      FROM tickwheel.messages WHERE id = message AND queue = c.queue FOR UPDATE;
    ELSE
      SELECT coalesce(lease_end, expires) INTO changes_at
      FROM tickwheel.messages WHERE id = message AND queue = c.queue;
    END IF;
    IF NOT FOUND THEN
      -- A key may have passed to another message meanwhile.
      EXIT WHEN its_key IS NULL;
    ELSIF changes_at <= c.now THEN
      PERFORM private.bring_up_to_date(c, message);
    ELSE
      RETURN message;
    END IF;
  END LOOP;
  RETURN NULL;
END $$;

-- Applies a rule to a message that it is meant for. Answers with the message's standing, and with the
-- next occurrence.
CREATE FUNCTION private.act(c private.client, s private.step) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  message bigint := private.find(c, s.id, s.key, true);
  standing text;
  successor bigint;
BEGIN
  SELECT private.standing(receipt, lease_end, ended, s.receipt, c.now)
  INTO standing FROM tickwheel.messages WHERE id = message;
  IF standing = ANY (s.applies_to) THEN
    successor := private.apply(
      c, ARRAY[message], s.rule, c.now, ARRAY[coalesce(s.at, private.after(c.clock, s.delay))]);
  END IF;
  RETURN ARRAY[standing, successor::text, NULL];
END $$;
