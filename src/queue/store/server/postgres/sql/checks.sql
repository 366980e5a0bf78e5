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
