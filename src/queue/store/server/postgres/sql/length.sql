-- The number of a queue's live messages. The second migration explains tallies and changes.

-- Sees to it that `length` has little to read. The first time, that takes a count of the messages.
CREATE FUNCTION private.tidy_tally(c private.client) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  is_long boolean;
BEGIN
  SELECT EXISTS (SELECT FROM tickwheel.unfolded(c.queue, t) OFFSET 256) INTO is_long
  FROM tickwheel.tally(c.queue) t WHERE t.live IS NOT NULL;
  IF is_long IS NOT FALSE THEN
    PERFORM tickwheel.fold(c.queue, is_long IS NULL);
  END IF;
END $$;

CREATE FUNCTION private.length(c private.client) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce(
    (SELECT t.live + (SELECT coalesce(sum(change), 0) FROM tickwheel.unfolded(c.queue, t))
     FROM tickwheel.tally(c.queue) t WHERE t.live IS NOT NULL),
    (SELECT count(*) FROM tickwheel.messages WHERE queue = c.queue AND written > 0));
END $$;
