-- A queue's counts. The second migration explains tallies and changes.

-- Sees to it that `counts` has the length, and little to read. The first time, that takes a count of the messages.
CREATE FUNCTION private.tidy_tally(c private.client) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  is_long boolean;
BEGIN
  SELECT cardinality(changes) > 256 IS TRUE INTO is_long
  FROM tickwheel.tally(c.queue) t, tickwheel.counts(c.queue, t) WHERE t.live IS NOT NULL;
  IF is_long IS NOT FALSE THEN
    PERFORM tickwheel.fold(c.queue, is_long IS NULL);
  END IF;
END $$;

CREATE FUNCTION private.counts(its_queue bytea) RETURNS TABLE (
  live bigint, retrying bigint, sent bigint, acknowledged bigint, failed bigint, died bigint, finished bigint
) LANGUAGE sql STABLE AS $$
  SELECT coalesce(c.live, (SELECT count(*) FROM tickwheel.messages WHERE queue = its_queue AND written > 0)),
         c.retrying, c.sent, c.acknowledged, c.failed, c.died, c.finished
  FROM (SELECT (SELECT t FROM tickwheel.tally(its_queue) t) AS tally OFFSET 0) its, tickwheel.counts(its_queue, tally) c
$$;

CREATE FUNCTION private.length(c private.client) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT live FROM private.counts(c.queue));
END $$;
