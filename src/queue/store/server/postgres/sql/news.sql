-- Notifications. Each holds the first time at which a message falls due, the first at which one may
-- die, and the client that sends it. A dash stands for none. The channel `tickwheel` is for probes.

-- Nobody sleeps for longer than this without a look.
CREATE FUNCTION private.recheck() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 10000::bigint';

-- A later time needs no notification, which would make its commit take turns with all others that
-- notify. The margin is for the commit itself.
CREATE FUNCTION private.is_soon(millis bigint, now bigint) RETURNS boolean LANGUAGE sql IMMUTABLE
AS 'SELECT millis < now + private.recheck() + 2000';

CREATE FUNCTION private.notify(its_queue bytea, due bigint, death bigint, client bigint) RETURNS void LANGUAGE sql
AS $$ SELECT pg_notify(tickwheel.channel(its_queue), array_to_string(ARRAY[due, death, client], ' ', '-')) $$;

-- What a run has yet to tell waits in settings that last until the commit, and that a rollback undoes.
-- This returns one, and empties it.
CREATE FUNCTION private.take(setting text) RETURNS text LANGUAGE sql AS $$
  SELECT CASE WHEN current_setting(setting, true) <> '' THEN current_setting(setting) || set_config(setting, '', true) END
$$;

-- Has receivers look at this time, though no message falls due then: a place may be free.
CREATE FUNCTION private.wake(c private.client, at bigint) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  IF c.by_caller THEN
    RETURN pg_notify(tickwheel.channel(c.queue), '0 - -');
  END IF;
  RETURN set_config('tickwheel.wake', least(private.take('tickwheel.wake')::bigint, at)::text, true);
END $$;

-- For the client's telemetry: a message has 'lapsed' or 'expired'.
CREATE FUNCTION private.notice(id bigint, attempts bigint, what text) RETURNS text LANGUAGE sql AS $$
  SELECT set_config('tickwheel.notices', concat_ws(' ', private.take('tickwheel.notices'), id, attempts, what), true)
$$;

-- Has a caller's commit notify, if the message's times are soon by then.
CREATE FUNCTION private.announce_later(message bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  place tid;
BEGIN
  INSERT INTO tickwheel.moves SELECT due, expires, queue FROM tickwheel.messages WHERE id = message
  RETURNING ctid INTO place;
  DELETE FROM tickwheel.moves WHERE ctid = place;
END $$;

-- Ends a run. Returns the two times for all that it has written, and notifies if one is soon. It lowers the floors
-- to those writes too, which spares the next run from reading them again. That does not hold for a transaction that it
-- `shares`, in which another handle on the same queue may go on writing.
CREATE FUNCTION private.announce(c private.client, INOUT b private.bookmark, OUT news bigint[]) LANGUAGE plpgsql AS $$
DECLARE
  own bigint := pg_current_xact_id_if_assigned()::text;
  first_due bigint;
  first_death bigint;
  done text;
BEGIN
  IF own IS NOT NULL THEN
    -- Where nothing was written, an array holds a NULL. That sorts last, so the floor stays.
    SELECT least(due, series_expires), death, least(b.waiting, ARRAY[due, id]), least(b.leased, ARRAY[lease_end, id]),
           least(b.expiring, ARRAY[expires, id]), least(b.oldest, id), CASE WHEN NOT c.shares THEN own END
    INTO first_due, first_death, b.waiting, b.leased, b.expiring, b.oldest, b.seen_xid FROM (
      SELECT min(id) AS id, min(due) FILTER (WHERE lease_end IS NULL) AS due, min(lease_end) AS lease_end,
             min(expires) FILTER (WHERE lease_end IS NULL) AS expires, min(private.dies_at(m)) AS death,
             min(expires) FILTER (WHERE lease_end IS NULL AND schedule IS NOT NULL) AS series_expires
      FROM tickwheel.messages m WHERE queue = c.queue AND written = own) own_writes;
  END IF;
  news := ARRAY[least(first_due, private.take('tickwheel.wake')::bigint), first_death];
  IF c.probe THEN
    done := pg_notify('tickwheel', '');
  END IF;
  IF private.is_soon(least(news[1], first_death), c.now) THEN
    done := private.notify(c.queue, news[1], first_death, c.id);
  END IF;
END $$;
