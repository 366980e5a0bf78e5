-- Counting, trimming and removing dead letters.

-- The queue's row, if anything has died in it.
CREATE FUNCTION private.graveyard(its_queue bytea) RETURNS SETOF tickwheel.graveyards LANGUAGE sql STABLE
AS 'SELECT * FROM tickwheel.graveyards WHERE queue = its_queue ORDER BY revision DESC LIMIT 1';

-- The same, locked until the commit. `FOR UPDATE` would leave nothing locked where there is no row yet.
CREATE FUNCTION private.lock_graveyard(c private.client, OUT yard tickwheel.graveyards)
LANGUAGE plpgsql AS $$
BEGIN
  -- A run that is alone would refuse a message if the run before it were slow to unlock this.
  IF NOT c.alone THEN
    PERFORM pg_advisory_xact_lock(private.lock_key(c.queue, 'graveyard'));
  END IF;
  SELECT * INTO yard FROM private.graveyard(c.queue);
END $$;

-- Counts letters that come and letters that are removed. Returns the last rank. Ranks keep up with the
-- clock, so that none is given twice if a failover loses the last ones.
CREATE FUNCTION private.count_dead(c private.client, added bigint, removed bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  yard tickwheel.graveyards := private.lock_graveyard(c);
  new_rank bigint := greatest(yard.last_rank, c.clock) + added;
BEGIN
  IF yard.queue IS NULL THEN
    INSERT INTO tickwheel.graveyards (queue, last_rank, letters) VALUES (c.queue, new_rank, added);
    RETURN new_rank;
  END IF;
  UPDATE tickwheel.graveyards
  SET last_rank = new_rank, letters = letters + added - removed, revision = revision + 1
  WHERE queue = c.queue AND revision = yard.revision;
  RETURN new_rank;
END $$;

-- Drops up to a slice of the letters that are over the bound. Returns whether that was all.
CREATE FUNCTION private.trim_dead(c private.client) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  bound bigint := coalesce(
    c.max_dead, (SELECT max_dead FROM tickwheel.queues WHERE queue = c.queue), c.usual_max_dead);
  yard tickwheel.graveyards;
BEGIN
  IF (SELECT letters FROM private.graveyard(c.queue)) > bound THEN
    yard := private.lock_graveyard(c);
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

-- Returns whether any of the letters was there. With an `ending`, a history keeps them.
CREATE FUNCTION private.remove_dead(c private.client, letters bigint[], ending text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  removed bigint;
BEGIN
  IF ending IS NOT NULL AND (SELECT history > 0 FROM tickwheel.queues WHERE queue = c.queue) THEN
    PERFORM private.keep_letters(c, letters, ending);
  END IF;
  DELETE FROM tickwheel.dead_letters WHERE id = ANY (letters) AND queue = c.queue;
  GET DIAGNOSTICS removed = ROW_COUNT;
  PERFORM private.count_dead(c, 0, removed) WHERE removed > 0;
  RETURN removed > 0;
END $$;

-- Makes a dead letter of a message that is no longer live, whatever the bound is.
CREATE FUNCTION private.bury(c private.client, m tickwheel.messages, at bigint, why text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  new_rank bigint := private.count_dead(c, 1, 0);
BEGIN
  INSERT INTO tickwheel.dead_letters (
    id, rank, died, due, attempts, time_to_live, slot, reason, queue, key, headers, error, payload,
    sent, first_due, resent_from, group_name, chain, failures)
  VALUES (m.id, new_rank, at, tickwheel.true_due(m.due), m.attempts, m.time_to_live, m.slot, why, c.queue,
          m.key, m.headers, m.error, m.payload, m.sent, m.first_due, m.resent_from, m.group_name, m.chain, m.failures);
  PERFORM pg_notify(tickwheel.channel(c.queue), '- 0 -');
END $$;
