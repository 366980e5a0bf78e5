-- The effects of `rules/life.rs`, and the lapses and expiries that happen while nobody looks.

-- Applies an effect, which happens `at` and may name a time for each, to locked messages whose `ids` rise.
-- Returns the next occurrence, if it ends a single message that has one.
CREATE FUNCTION private.apply(
  c private.client, ids bigint[], effect text, at bigint, times bigint[], why text, last_error bytea
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  CASE effect
  WHEN 'end' THEN
    RETURN (SELECT successor FROM private.leave(c, ids, NULL, at, why, last_error));
  WHEN 'remove' THEN
    PERFORM private.leave(c, ids);
  WHEN 'return', 'refund' THEN
    UPDATE tickwheel.messages
    SET due = coalesce(times[private.place(id, ids)], due), expires = int8larger(expires, at),
        error = coalesce(last_error, error), attempts = attempts - (effect = 'refund')::integer,
        lease_end = NULL, receipt = NULL, lapse = NULL, written = DEFAULT
    WHERE id = ANY (ids);
  WHEN 'move' THEN
    UPDATE tickwheel.messages
    SET ended = NULL, written = DEFAULT, (due, expires, slot, start) = (
      SELECT new_time, private.expiry(new_time, time_to_live),
             CASE WHEN ended IS NULL THEN slot ELSE new_time END,
             CASE WHEN ended IS NOT NULL THEN NULL WHEN start <> slot THEN start
                  WHEN schedule IS NOT NULL AND greatest(new_time, at) < slot THEN slot END
      FROM (SELECT times[private.place(id, ids)] OFFSET 0) own(new_time))
    WHERE id = ANY (ids);
  WHEN 'hold' THEN
    UPDATE tickwheel.messages
    SET lease_end = greatest(lease_end, times[private.place(id, ids)]),
        error = coalesce(last_error, error), written = DEFAULT
    WHERE id = ANY (ids);
  END CASE;
  RETURN NULL;
END $$;

-- Lets a message's lease lapse, and then the message expire, if their times have come.
CREATE FUNCTION private.bring_up_to_date(c private.client, message bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  m record;
  lapsed bytea := convert_to(c.lease_lapsed, 'UTF8');
BEGIN
  SELECT lease_end, lapse, expires INTO m FROM tickwheel.messages WHERE id = message FOR UPDATE;
  IF m.lease_end > c.now THEN
    RETURN;
  ELSIF m.lapse IS NOT NULL THEN
    PERFORM private.apply(
      c, ARRAY[message], 'return', m.lease_end, ARRAY[private.capped(m.lease_end + m.lapse)], NULL, lapsed);
  ELSIF m.lease_end IS NOT NULL THEN
    PERFORM private.leave(c, ARRAY[message], NULL, m.lease_end, 'out of attempts', lapsed);
    RETURN;
  END IF;
  IF m.expires <= c.now THEN
    PERFORM private.leave(c, ARRAY[message], NULL, greatest(m.expires, m.lease_end), 'expired');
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
    successor := private.apply(c, ARRAY[message], s.effect, c.now,
                               ARRAY[coalesce(s.at, private.after(c.clock, s.delay))], s.reason, s.error);
  END IF;
  RETURN ARRAY[standing, successor::text, NULL];
END $$;
