-- The library's calls in a caller's own transaction. `lodger.rs` makes them through the caller's driver, which
-- binds only bytes and reads only text.

-- Its source tells this schema from that of any other database, and outlasts a failover or a restore. It is read
-- from the catalog, because a call would abort a transaction whose database lacks it.
DO $$ BEGIN
  EXECUTE format('CREATE FUNCTION private.identity() RETURNS text LANGUAGE sql IMMUTABLE AS %L',
                 format('SELECT %L', gen_random_uuid()));
END $$;

-- `request` is JSON: the `client`'s settings, the `step`, and for an insert the `draft` but for its payload.
-- Returns the step's answer as JSON, or `null` if the schema no longer serves this release.
CREATE FUNCTION private.within(request bytea, payload bytea) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  asked CONSTANT jsonb := convert_from(request, 'UTF8')::jsonb;
  s CONSTANT private.step := jsonb_populate_record(NULL::private.step, asked -> 'step');
  c private.client;
  d private.draft;
BEGIN
  IF NOT tickwheel.serves((asked #>> '{client,version}')::integer) THEN
    RETURN 'null';
  END IF;
  c := jsonb_populate_record(private.caller(NULL), asked -> 'client');
  IF s.kind = 'act' THEN
    RETURN to_json(private.act_for_caller(c, s));
  END IF;
  d := jsonb_populate_record(d, asked -> 'draft');
  d.due := coalesce(s.at, private.after(c.clock, s.delay));
  d.sent := c.now;
  d.payload := payload;
  RETURN to_json(private.insert_for_caller(c, s, d));
END $$;
