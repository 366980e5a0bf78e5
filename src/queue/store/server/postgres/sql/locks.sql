-- The runs on a queue go side by side, each with a share of the queue's door, and fail rather than wait
-- long for a row or a key. The client then sends the run again as `careful`. Where that one meets a lock,
-- it shuts the door for a moment. If the lock outlasts the other runs, a caller's transaction holds it, so
-- the run refuses that message and serves the others.
--
-- Careful runs take turns, or two would wait for each other's share. So do the `bounded` ones, which must
-- keep to `max_len`, and those that need the queue's gates. A run that `shares` its transaction with other
-- queues waits long for nothing.

-- The key of an advisory lock. The numbers hold for all releases, and `tickwheel.fold` has 2.
CREATE FUNCTION private.lock_key(its_queue bytea, what text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT hashtextextended(tickwheel.channel(its_queue),
    CASE what WHEN 'door' THEN 0 WHEN 'graveyard' THEN 1 WHEN 'bounded' THEN 3 WHEN 'careful' THEN 4
              WHEN 'gates' THEN 5 WHEN 'history' THEN 6 WHEN 'import' THEN 7 END)
$$;

CREATE FUNCTION private.wait_for_locks(millis bigint) RETURNS text LANGUAGE sql
AS $$ SELECT set_config('lock_timeout', millis::text, true) $$;

CREATE FUNCTION private.pass_door(c private.client) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  -- An assignment is much quicker than PERFORM.
  done text := private.wait_for_locks(CASE WHEN c.shares THEN 25 ELSE c.patience END);
BEGIN
  -- An earlier try may still be running.
  done := pg_advisory_xact_lock(c.id);
  IF c.careful THEN
    -- A table that is locked, as by REINDEX or a migration, is no reason to refuse a message.
    LOCK tickwheel.messages, tickwheel.dead_letters, tickwheel.graveyards, tickwheel.queues,
         tickwheel.memos, tickwheel.changes, tickwheel.tallies, tickwheel.lines, tickwheel.shifts,
         tickwheel.gates, tickwheel.books, tickwheel.history, tickwheel.consumers IN ROW EXCLUSIVE MODE;
    done := pg_advisory_xact_lock(private.lock_key(c.queue, 'careful'));
  END IF;
  IF c.bounded THEN
    done := pg_advisory_xact_lock(private.lock_key(c.queue, 'bounded'));
  END IF;
  IF c.meets_gates THEN
    SELECT pg_advisory_xact_lock(private.lock_key(c.queue, 'gates')) INTO done
    FROM tickwheel.queues WHERE queue = c.queue AND has_gates;
  END IF;
  done := pg_advisory_xact_lock_shared(private.lock_key(c.queue, 'door'));
  done := private.wait_for_locks(25);
END $$;

-- Takes a step in pieces, which shrink as they near a message whose row or key is locked. That one is
-- answered with 'locked'. If the lock was another run's, the door stays shut and this run is `alone`.
CREATE FUNCTION private.take_step_carefully(
  c private.client, INOUT b private.bookmark, s private.step, drafts private.draft[],
  OUT answer text[], OUT alone boolean
) LANGUAGE plpgsql AS $$
DECLARE
  n integer := coalesce(s.first, 1);
  last CONSTANT integer := coalesce(s.last, 1);
  size integer := last - n + 1;
  suspect boolean := false;
  result record;
BEGIN
  alone := c.alone;
  WHILE n <= last LOOP
    size := least(size, last - n + 1);
    s.first := n;
    s.last := n + size - 1;
    c.alone := alone;
    BEGIN
      IF suspect THEN
        PERFORM private.wait_for_locks(c.patience), pg_advisory_xact_lock(private.lock_key(c.queue, 'door'));
        c.alone := true;
      END IF;
      PERFORM private.wait_for_locks(CASE WHEN c.alone THEN 2 ELSE 1 END);
      result := private.take_step(c, b, s, drafts);
      b := result.b;
      answer := answer || result.answer;
      alone := c.alone;
      suspect := false;
      n := n + size;
      size := size * 2;
    EXCEPTION WHEN lock_not_available THEN
      -- The rollback has opened the door again.
      IF size > 1 THEN
        size := size / 2;
      ELSIF c.alone THEN
        answer := answer || '{locked,NULL,NULL}'::text[];
        suspect := false;
        n := n + 1;
      ELSIF suspect THEN
        RAISE;
      ELSE
        suspect := true;
      END IF;
    END;
  END LOOP;
END $$;
