-- The effects of `rules/life.rs`, and the lapses and expiries that happen while nobody looks.

-- The queue's row, if anything has died in it.
CREATE FUNCTION tickwheel.graveyard(its_queue bytea) RETURNS SETOF tickwheel.graveyards LANGUAGE sql STABLE
AS 'SELECT * FROM tickwheel.graveyards WHERE queue = its_queue ORDER BY revision DESC LIMIT 1';

-- The same, locked until the commit. `FOR UPDATE` would leave nothing locked where there is no row yet.
CREATE FUNCTION tickwheel.lock_graveyard(c tickwheel.client, OUT yard tickwheel.graveyards)
LANGUAGE plpgsql AS $$
BEGIN
  -- A careful run is alone. It would refuse a message if the run before it were slow to unlock this.
  IF NOT c.careful THEN
    PERFORM pg_advisory_xact_lock(hashtextextended(tickwheel.channel(c.queue), 1));
  END IF;
  SELECT * INTO yard FROM tickwheel.graveyard(c.queue);
END $$;

-- Counts letters that come and letters that are removed. Returns the last rank.
CREATE FUNCTION tickwheel.count_dead(c tickwheel.client, added bigint, removed bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  yard tickwheel.graveyards := tickwheel.lock_graveyard(c);
BEGIN
  IF yard.queue IS NULL THEN
    INSERT INTO tickwheel.graveyards (queue, last_rank, letters) VALUES (c.queue, added, added);
    RETURN added;
  END IF;
  UPDATE tickwheel.graveyards
  SET last_rank = last_rank + added, letters = letters + added - removed, revision = revision + 1
  WHERE queue = c.queue AND revision = yard.revision;
  RETURN yard.last_rank + added;
END $$;

-- Drops up to a slice of the letters that are over the bound. Returns whether that was all.
CREATE FUNCTION tickwheel.trim_dead(c tickwheel.client) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  bound bigint := coalesce(
    c.max_dead, (SELECT max_dead FROM tickwheel.queues WHERE queue = c.queue), c.usual_max_dead);
  yard tickwheel.graveyards;
BEGIN
  IF (SELECT letters FROM tickwheel.graveyard(c.queue)) > bound THEN
    yard := tickwheel.lock_graveyard(c);
  END IF;
  IF coalesce(yard.letters <= bound, true) THEN
    RETURN true;
  END IF;
  WITH gone AS (
    DELETE FROM tickwheel.dead_letters WHERE id = ANY (ARRAY(
      SELECT id FROM tickwheel.dead_letters WHERE queue = c.queue AND rank > yard.dropped_rank
      ORDER BY rank LIMIT least(yard.letters - bound, c.slice)))
    RETURNING rank
  )
  UPDATE tickwheel.graveyards
  SET revision = revision + 1, (letters, dropped, dropped_rank) = (
    -- If none was found, somebody has deleted letters by hand, and the count goes back to 0.
    SELECT coalesce(letters - nullif(count(*), 0), 0), dropped + count(*),
           coalesce(max(rank), dropped_rank) FROM gone)
  WHERE queue = c.queue AND revision = yard.revision;
  RETURN yard.letters - bound <= c.slice;
END $$;

CREATE FUNCTION tickwheel.remove_dead(c tickwheel.client, letter bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM tickwheel.dead_letters WHERE id = letter AND queue = c.queue;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  PERFORM tickwheel.count_dead(c, 0, 1);
  RETURN true;
END $$;

-- Ends a message, as a dead letter if there is a reason. Returns the next occurrence, if it adds one.
CREATE FUNCTION tickwheel.finish(
  c tickwheel.client, message bigint, at bigint, why text, last_error bytea
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  m tickwheel.messages;
  new_rank bigint;
  successor bigint;
BEGIN
  DELETE FROM tickwheel.messages WHERE id = message RETURNING * INTO m;
  IF why IS NOT NULL THEN
    new_rank := tickwheel.count_dead(c, 1, 0);
    INSERT INTO tickwheel.dead_letters
      (id, rank, died, due, attempts, time_to_live, slot, reason, queue, key, headers, error, payload)
    VALUES (m.id, new_rank, at, m.due, m.attempts, m.time_to_live, m.slot, why, m.queue, m.key,
            m.headers, coalesce(last_error, m.error), m.payload);
    PERFORM tickwheel.trim_dead(c), pg_notify(tickwheel.channel(c.queue), '- 0 -');
  END IF;
  IF m.schedule IS NOT NULL AND m.remaining IS DISTINCT FROM 0 THEN
    INSERT INTO tickwheel.messages
      (id, due, time_to_live, slot, remaining, ended, start, queue, key, schedule, headers, payload)
    VALUES (nextval('tickwheel.ids'), at, m.time_to_live, m.slot, m.remaining - 1, at, m.start,
            m.queue, m.key, m.schedule, m.headers, m.payload)
    RETURNING id INTO successor;
  END IF;
  RETURN successor;
END $$;

-- Applies an effect, which happens `at` and may name a time, to a locked message. Returns as `finish`.
CREATE FUNCTION tickwheel.apply(
  c tickwheel.client, message bigint, effect text, at bigint, new_time bigint,
  why text, last_error bytea
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  CASE effect
  WHEN 'end' THEN
    RETURN tickwheel.finish(c, message, at, why, last_error);
  WHEN 'remove' THEN
    DELETE FROM tickwheel.messages WHERE id = message;
  WHEN 'return', 'refund' THEN
    UPDATE tickwheel.messages
    SET due = coalesce(new_time, due), expires = int8larger(expires, at),
        error = coalesce(last_error, error), attempts = attempts - (effect = 'refund')::integer,
        lease_end = NULL, receipt = NULL, lapse = NULL, written = DEFAULT
    WHERE id = message;
  WHEN 'move' THEN
    UPDATE tickwheel.messages
    SET due = new_time, expires = tickwheel.capped(new_time + time_to_live),
        slot = CASE WHEN ended IS NULL THEN slot ELSE new_time END,
        start = CASE WHEN ended IS NULL THEN start END, ended = NULL, written = DEFAULT
    WHERE id = message;
  WHEN 'hold' THEN
    UPDATE tickwheel.messages
    SET lease_end = greatest(lease_end, new_time), error = coalesce(last_error, error),
        written = DEFAULT
    WHERE id = message;
  END CASE;
  RETURN NULL;
END $$;

-- Lets a message's lease lapse, and then the message expire, if their times have come.
CREATE FUNCTION tickwheel.bring_up_to_date(c tickwheel.client, message bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  m record;
  lapsed bytea := convert_to(c.lease_lapsed, 'UTF8');
BEGIN
  SELECT lease_end, lapse, expires INTO m FROM tickwheel.messages WHERE id = message FOR UPDATE;
  IF m.lease_end > c.now THEN
    RETURN;
  ELSIF m.lapse IS NOT NULL THEN
    PERFORM tickwheel.apply(
      c, message, 'return', m.lease_end, tickwheel.capped(m.lease_end + m.lapse), NULL, lapsed);
  ELSIF m.lease_end IS NOT NULL THEN
    PERFORM tickwheel.finish(c, message, m.lease_end, 'out of attempts', lapsed);
    RETURN;
  END IF;
  IF m.expires <= c.now THEN
    PERFORM tickwheel.finish(c, message, greatest(m.expires, m.lease_end), 'expired', NULL);
  END IF;
END $$;

-- The id of a live message, which is named by its id or its key, once it is up to date.
CREATE FUNCTION tickwheel.find(c tickwheel.client, message bigint, its_key bytea, locks boolean)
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
      PERFORM tickwheel.bring_up_to_date(c, message);
    ELSE
      RETURN message;
    END IF;
  END LOOP;
  RETURN NULL;
END $$;

-- Carries out an order if it applies. Answers with the message's standing, as a letter of
-- `STANDINGS` in `server.rs`, and with the next occurrence.
CREATE FUNCTION tickwheel.act(c tickwheel.client, s tickwheel.step)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
  message bigint := tickwheel.find(c, s.id, s.key, true);
  standing text;
  successor bigint;
BEGIN
  SELECT CASE WHEN receipt = s.receipt THEN 'H' WHEN receipt IS NOT NULL THEN 'F'
              WHEN ended IS NULL THEN 'W' ELSE 'U' END
  INTO standing FROM tickwheel.messages WHERE id = message;
  IF strpos(s.applies_to, standing) > 0 THEN
    successor := tickwheel.apply(c, message, s.effect, c.now,
                                 coalesce(s.at, tickwheel.after(c.clock, s.delay)), s.reason, s.error);
  END IF;
  RETURN ARRAY[ascii(standing), successor, NULL];
END $$;

-- Acknowledges many messages in one statement. Those in a series or with a lost lease go through `act`.
-- Answers as that does, for each.
CREATE FUNCTION tickwheel.ack(c tickwheel.client, s tickwheel.step)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
  ids bigint[] := s.ids[s.first:s.last];
  receipts bigint[] := s.receipts[s.first:s.last];
  was_held CONSTANT bigint[] := ARRAY[ascii('H'), NULL, NULL];
  removed bigint[];
  answer bigint[];
BEGIN
  WITH gone AS (
    DELETE FROM tickwheel.messages
    WHERE id = ANY (ids) AND receipt = receipts[array_position(ids, id)] AND schedule IS NULL
      AND coalesce(lease_end, 0) > c.now
    RETURNING id
  )
  SELECT ARRAY(TABLE gone) INTO removed;
  IF cardinality(removed) = cardinality(ids) THEN
    RETURN ARRAY(SELECT unnest(was_held) FROM generate_series(1, cardinality(ids)));
  END IF;
  FOR n IN 1..cardinality(ids) LOOP
    s.id := ids[n];
    s.receipt := receipts[n];
    -- If an id comes twice, the statement above has dealt with the first at most.
    IF s.id = ANY (removed) AND n = array_position(ids, s.id) THEN
      answer := answer || was_held;
    ELSE
      answer := answer || tickwheel.act(c, s);
    END IF;
  END LOOP;
  RETURN answer;
END $$;
