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

-- Returns the two times for all that this transaction has written, and notifies if one is soon.
CREATE FUNCTION private.announce(c private.client) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
  own bigint := pg_current_xact_id_if_assigned()::text;
  first_due bigint;
  first_death bigint;
BEGIN
  IF own IS NOT NULL THEN
    SELECT min(due) FILTER (WHERE lease_end IS NULL),
           min(CASE WHEN lease_end IS NULL THEN expires WHEN lapse IS NULL THEN lease_end
                    ELSE int8larger(expires, lease_end) END)
    INTO first_due, first_death FROM tickwheel.messages WHERE queue = c.queue AND written = own;
  END IF;
  IF c.probe THEN
    PERFORM pg_notify('tickwheel', '');
  END IF;
  IF private.is_soon(least(first_due, first_death), c.now) THEN
    PERFORM private.notify(c.queue, first_due, first_death, c.id);
  END IF;
  RETURN ARRAY[first_due, first_death];
END $$;
