-- From the arguments of `callers.sql` to the steps of `visit.sql`.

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

-- The due time that a caller gives as a delay or as a time.
CREATE FUNCTION private.due_time(clock bigint, delay interval, due timestamptz) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  IF due IS NULL AND delay IS NULL THEN
    RAISE 'the delay is NULL' USING ERRCODE = 'null_value_not_allowed';
  ELSIF due IS NULL THEN
    RETURN private.after(clock, private.micros(delay));
  ELSIF delay <> '0' THEN
    RAISE 'give a delay or a due time, not both' USING ERRCODE = 'invalid_parameter_value';
  END IF;
  due := least(greatest(due, to_timestamp(0)), to_timestamp(253402300800));
  RETURN private.after(0, private.micros(due - to_timestamp(0)));
END $$;

-- A JSON object in the stored form of `types/extras.rs`.
CREATE FUNCTION private.encoded(headers jsonb) RETURNS bytea LANGUAGE plpgsql STRICT AS $$
DECLARE
  header record;
  part bytea;
  count integer := 0;
  size bigint := 0;
  stored bytea;
BEGIN
  IF jsonb_typeof(headers) <> 'object' THEN
    RAISE 'the headers are a JSON object, not %', jsonb_typeof(headers) USING ERRCODE = 'invalid_parameter_value';
  END IF;
  FOR header IN SELECT key, jsonb_typeof(value) AS type, value #>> '{}' AS text FROM jsonb_each(headers) LOOP
    IF header.key = '' THEN
      RAISE 'a header''s name is empty' USING ERRCODE = 'invalid_parameter_value';
    ELSIF header.type NOT IN ('string', 'number', 'boolean') THEN
      RAISE 'the header % is a JSON %, and no text', left(header.key, 64), header.type
      USING ERRCODE = 'invalid_parameter_value';
    END IF;
    count := count + 1;
    FOREACH part IN ARRAY ARRAY[convert_to(header.key, 'UTF8'), convert_to(header.text, 'UTF8')] LOOP
      size := size + octet_length(part);
      stored := coalesce(stored, '') || convert_to(octet_length(part) || ':', 'UTF8') || part;
    END LOOP;
    IF count > 64 OR size > 8192 THEN
      RAISE 'a message has up to 64 headers, with up to 8192 bytes' USING ERRCODE = 'invalid_parameter_value';
    END IF;
  END LOOP;
  RETURN stored;
END $$;

CREATE FUNCTION private.checked_name(what text, name text) RETURNS bytea LANGUAGE sql STABLE
AS $$ SELECT CASE WHEN name IS NOT NULL THEN private.checked(what, convert_to(name, 'UTF8'), 1, 1024) END $$;

CREATE FUNCTION private.caller_of(queue text) RETURNS private.client LANGUAGE sql
AS $$ SELECT private.caller(private.checked('a queue''s name', convert_to(queue, 'UTF8'), 1, 255)) $$;

-- `send`, `replace` and `debounce`, which differ in what a leased holder of the key does. Returns the id, or
-- NULL for a refusal.
CREATE FUNCTION private.send(
  if_leased text, queue text, payload bytea, delay interval, key text, time_to_live interval,
  due timestamptz, headers jsonb, group_name text, chain text
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  c private.client := private.caller_of(queue);
  s private.step;
  answer text[];
BEGIN
  s.only_refuses := if_leased = 'duplicate';
  s.clashes := jsonb_build_object(
    'leased_single', if_leased, 'waiting_single', CASE WHEN s.only_refuses THEN 'duplicate' ELSE 'replace' END);
  answer := private.insert_for_caller(c, s, private.new_draft(
    private.due_time(c.clock, delay, due), private.after(0, private.micros(time_to_live)),
    private.checked_name('a key', key), private.encoded(headers), private.checked('a payload', payload, 0, 16777216),
    c.now, private.checked_name('a group''s name', group_name), private.checked_name('a chain''s name', chain)));
  RETURN CASE WHEN answer[1] IS NULL OR answer[1] IN ('replace', 'displace') THEN answer[2] END;
END $$;

-- Applies a rule to the waiting message with this key. Returns 'done', 'in flight' or 'unknown'.
CREATE FUNCTION private.act_on_key(c private.client, key text, r private.rule, at bigint)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  s private.step;
BEGIN
  s.key := convert_to(key, 'UTF8');
  s.applies_to := '{waiting,unplanned}';
  s.rule := r;
  s.at := at;
  RETURN CASE (private.act_for_caller(c, s))[1]
    WHEN 'waiting' THEN 'done' WHEN 'unplanned' THEN 'done' WHEN 'in_flight' THEN 'in flight' ELSE 'unknown' END;
END $$;
