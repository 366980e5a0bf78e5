-- What `callers.sql` needs.

CREATE FUNCTION private.checked(what text, value bytea, least_bytes integer, most_bytes integer)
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

CREATE FUNCTION private.micros(span interval) RETURNS bigint LANGUAGE sql IMMUTABLE STRICT
AS 'SELECT (least(greatest(extract(epoch FROM span), 0), 253402300800) * 1000000)::bigint';

-- Whether a message's life is over, though no client has written that yet. A series lives on.
CREATE FUNCTION private.is_over(m tickwheel.messages, now bigint)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT NOT private.has_successor(m.schedule, m.remaining) AND coalesce(
    CASE WHEN m.lease_end IS NULL THEN m.expires <= now
         ELSE m.lease_end <= now AND (m.lapse IS NULL OR m.expires <= now) END, false)
$$;

-- Takes a key from a holder whose life is over, and returns whether the key is now free. It finds the holder
-- by a conflict, because under SERIALIZABLE a search would clash with the sends of all neighbouring keys.
CREATE FUNCTION private.free_key(its_queue bytea, its_key bytea, spare_id bigint, now bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  had_no_holder boolean;
BEGIN
  INSERT INTO tickwheel.messages AS m (id, due, queue, key, payload) VALUES (spare_id, 0, its_queue, its_key, '')
  ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key
  DO UPDATE SET holds_key = false WHERE private.is_over(m, now)
  RETURNING holds_key INTO had_no_holder;
  IF NOT had_no_holder THEN
    RETURN true;
  END IF;
  -- Undo the row that was added, or the lock on a holder that lives on.
  RAISE no_data_found;
EXCEPTION WHEN no_data_found OR serialization_failure THEN
  -- The second is for a holder that is newer than the snapshot.
  RETURN had_no_holder IS TRUE;
END $$;
