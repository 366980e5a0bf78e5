-- A run of one plain send, at two thirds of the cost. It is a first try, and leaves the memo that `run` would.
-- If anything is out of the ordinary it changes nothing and gives no id, and the client sends the run.
CREATE FUNCTION private.send_one(
  version integer, client bigint, serial bigint, last_memo bigint, memo_life bigint, calm_since bigint,
  its_queue bytea, at bigint, delay bigint, time_to_live bigint, key bytea, extras bytea, payload bytea,
  OUT id bigint, OUT due bigint, OUT expires bigint
) LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 25 AS $$
#variable_conflict use_variable
DECLARE
  clock bigint := tickwheel.clock();
  done text;
BEGIN
  IF NOT tickwheel.serves(version) OR private.is_new_era() OR private.must_look(calm_since, clock / 1000)
     OR NOT pg_try_advisory_xact_lock(client)
     OR NOT pg_try_advisory_xact_lock_shared(private.lock_key(its_queue, 'door')) THEN
    RETURN;
  ELSIF EXISTS (SELECT FROM tickwheel.memos m WHERE m.client = client AND m.serial > last_memo) THEN
    RETURN;
  END IF;
  due := coalesce(at, private.after(clock, delay));
  expires := private.expiry(due, time_to_live);
  id := (private.enter(its_queue, ARRAY[nextval('tickwheel.ids')], ARRAY[
    private.new_draft(due, time_to_live, key, extras, payload, clock / 1000, NULL, NULL)], key IS NOT NULL))[1];
  IF id IS NULL THEN
    RETURN;
  END IF;
  WITH earlier AS (DELETE FROM tickwheel.memos m WHERE m.client = client AND m.serial >= last_memo)
  INSERT INTO tickwheel.memos
  VALUES (client, serial, clock / 1000 + memo_life, ARRAY[NULL, ARRAY[NULL, id, NULL]::text]);
  IF private.is_soon(due, clock / 1000) THEN
    done := private.notify(its_queue, due, expires, client);
  END IF;
  done := private.mind_the_standby();
END $$;
