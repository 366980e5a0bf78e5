-- The functions for a caller's own transaction. That can stay open for long, so they lock nothing but
-- the one message: no row of a queue, and no dead letter.

CREATE FUNCTION tickwheel.checked(what text, value bytea, least_bytes integer, most_bytes integer)
RETURNS bytea LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  IF value IS NULL THEN
    RAISE '% is NULL', what USING ERRCODE = 'null_value_not_allowed';
  ELSIF octet_length(value) NOT BETWEEN least_bytes AND most_bytes THEN
    RAISE '% has % to % bytes, not %', what, least_bytes, most_bytes, octet_length(value)
    USING ERRCODE = 'invalid_parameter_value';
  END IF;
  RETURN value;
END $$;

CREATE FUNCTION tickwheel.micros(span interval) RETURNS bigint LANGUAGE sql IMMUTABLE STRICT
AS 'SELECT (least(greatest(extract(epoch FROM span), 0), 253402300800) * 1000000)::bigint';

-- Whether a message's life is over, though no client has written that yet. A series lives on.
CREATE FUNCTION tickwheel.is_over(m tickwheel.messages, now bigint)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT (m.schedule IS NULL OR m.remaining IS NOT DISTINCT FROM 0) AND coalesce(
    CASE WHEN m.lease_end IS NULL THEN m.expires <= now
         ELSE m.lease_end <= now AND (m.lapse IS NULL OR m.expires <= now) END, false)
$$;

-- Sends a message when the transaction commits. Returns its id, or NULL if the key is taken.
CREATE FUNCTION tickwheel.send(
  queue text, payload bytea, delay interval DEFAULT '0', key text DEFAULT NULL,
  time_to_live interval DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
  clock bigint := tickwheel.clock();
  new tickwheel.messages;
BEGIN
  IF delay IS NULL THEN
    RAISE 'the delay is NULL' USING ERRCODE = 'null_value_not_allowed';
  END IF;
  new.queue := tickwheel.checked('a queue''s name', convert_to(queue, 'UTF8'), 1, 255);
  new.payload := tickwheel.checked('a payload', payload, 0, 16777216);
  IF key IS NOT NULL THEN
    new.key := tickwheel.checked('a key', convert_to(key, 'UTF8'), 1, 1024);
  END IF;
  new.due := tickwheel.after(clock, tickwheel.micros(delay));
  new.time_to_live := tickwheel.after(0, tickwheel.micros(time_to_live));
  new.expires := tickwheel.capped(new.due + new.time_to_live);
  new.id := nextval('tickwheel.ids');
  new.written := tickwheel.xid();
  new.attempts := 0;
  new.holds_key := true;
  new.from_sql := true;
  LOOP
    IF new.key IS NULL OR current_setting('transaction_isolation') = 'read committed' THEN
      INSERT INTO tickwheel.messages SELECT new.*
      ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key DO NOTHING;
      IF FOUND THEN
        RETURN new.id;
      END IF;
    ELSE
      -- Here ON CONFLICT would abort the transaction for a holder that is newer than its snapshot.
      BEGIN
        INSERT INTO tickwheel.messages SELECT new.*;
        RETURN new.id;
      EXCEPTION WHEN unique_violation THEN
      END;
    END IF;
    -- The key is taken. A holder whose life is over gives it up, and the insert is tried again.
    UPDATE tickwheel.messages m SET holds_key = false
    WHERE queue = new.queue AND key = new.key AND holds_key AND tickwheel.is_over(m, clock / 1000);
    -- A client may have buried the holder just now, which frees the key as well.
    EXIT WHEN NOT FOUND AND (current_setting('transaction_isolation') <> 'read committed'
      OR EXISTS (SELECT FROM tickwheel.messages
                 WHERE queue = new.queue AND key = new.key AND holds_key));
  END LOOP;
  RETURN NULL;
END $$;

-- Removes the waiting message with this key, and its series, when the transaction commits. Returns
-- 'done', 'in flight' or 'unknown'.
CREATE FUNCTION tickwheel.cancel_key(queue text, key text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
  its_queue bytea := tickwheel.checked('a queue''s name', convert_to(queue, 'UTF8'), 1, 255);
  its_key bytea := convert_to(key, 'UTF8');
  now bigint := tickwheel.clock() / 1000;
  holder record;
BEGIN
  LOOP
    SELECT id, lease_end, tickwheel.is_over(m, now) AS is_over INTO holder
    FROM tickwheel.messages m WHERE queue = its_queue AND key = its_key AND holds_key;
    IF NOT FOUND OR holder.is_over THEN
      RETURN 'unknown';
    ELSIF holder.lease_end > now THEN
      RETURN 'in flight';
    END IF;
    BEGIN
      DELETE FROM tickwheel.messages WHERE id = holder.id AND coalesce(lease_end, 0) <= now;
      IF FOUND THEN
        RETURN 'done';
      END IF;
      -- A consumer came first, and the DELETE has locked its message all the same. Undo that, or the
      -- acknowledgement would have to wait for this transaction.
      RAISE no_data_found;
    EXCEPTION WHEN no_data_found THEN
    END;
  END LOOP;
END $$;
