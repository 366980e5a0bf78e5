-- The functions that an application calls in its own transaction. Each takes effect when that commits.

-- Returns the message's id, or NULL if the key is taken.
CREATE OR REPLACE FUNCTION tickwheel.send(
  queue text, payload bytea, delay interval DEFAULT '0', key text DEFAULT NULL, time_to_live interval DEFAULT NULL,
  due timestamptz DEFAULT NULL, headers jsonb DEFAULT NULL, group_name text DEFAULT NULL, chain text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  RETURN private.send('duplicate', queue, payload, delay, key, time_to_live, due, headers, group_name, chain);
END $$;

-- The same, in place of a waiting message with the key. Returns NULL if a consumer holds that.
CREATE OR REPLACE FUNCTION tickwheel.replace(
  queue text, payload bytea, delay interval DEFAULT '0', key text DEFAULT NULL, time_to_live interval DEFAULT NULL,
  due timestamptz DEFAULT NULL, headers jsonb DEFAULT NULL, group_name text DEFAULT NULL, chain text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  RETURN private.send('in_flight', queue, payload, delay, key, time_to_live, due, headers, group_name, chain);
END $$;

-- The same, but a message that a consumer holds gives up the key and runs on.
CREATE OR REPLACE FUNCTION tickwheel.debounce(
  queue text, payload bytea, delay interval DEFAULT '0', key text DEFAULT NULL, time_to_live interval DEFAULT NULL,
  due timestamptz DEFAULT NULL, headers jsonb DEFAULT NULL, group_name text DEFAULT NULL, chain text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  RETURN private.send('displace', queue, payload, delay, key, time_to_live, due, headers, group_name, chain);
END $$;

-- What `send` was in version 1.
CREATE OR REPLACE FUNCTION tickwheel.send_1(
  queue text, payload bytea, delay interval DEFAULT '0', key text DEFAULT NULL, time_to_live interval DEFAULT NULL
) RETURNS bigint LANGUAGE sql AS 'SELECT tickwheel.send(queue, payload, delay, key, time_to_live)';

-- Removes the waiting message with this key, and its series. Returns 'done', 'in flight' or 'unknown'.
CREATE OR REPLACE FUNCTION tickwheel.cancel_key(queue text, key text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RETURN private.act_on_key(private.caller_of(queue), key, private.removal('cancelled'), NULL);
END $$;

-- Gives it a new due time, and returns the same.
CREATE OR REPLACE FUNCTION tickwheel.reschedule_key(
  queue text, key text, delay interval DEFAULT '0', due timestamptz DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  c private.client := private.caller_of(queue);
BEGIN
  RETURN private.act_on_key(c, key, private.only('move'), private.due_time(c.clock, delay, due));
END $$;

-- A caller's transaction can last, so whether its message is due soon is decided as it commits.
CREATE OR REPLACE FUNCTION tickwheel.announce_at_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_TABLE_NAME = 'messages' THEN
    IF NOT NEW.holds_key THEN
      PERFORM private.inherit(private.caller(NEW.queue), NEW.id, NEW.key);
    END IF;
  END IF;
  IF private.is_soon(least(NEW.due, NEW.expires), tickwheel.clock() / 1000) THEN
    -- The server folds equal notifications into one.
    PERFORM pg_notify(tickwheel.channel(NEW.queue),
                      CASE WHEN NEW.expires IS NULL THEN '0 - -' ELSE '0 0 -' END);
  END IF;
  RETURN NULL;
END $$;
