-- A standby that is promoted may lack the last ids that were given out. So with each start of a server,
-- they jump to the clock's microseconds, which run faster than any queue takes ids.

CREATE FUNCTION private.is_new_era() RETURNS boolean LANGUAGE sql
AS $$ SELECT pg_sequence_last_value('tickwheel.era') IS DISTINCT FROM tickwheel.started() $$;

-- It has its owner's rights, because the manual's grants do not allow `setval`.
CREATE FUNCTION private.begin_era() RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  micros bigint := date_part('epoch', clock_timestamp()) * 1000000;
BEGIN
  IF current_setting('transaction_read_only') = 'on' THEN
    RETURN;
  END IF;
  PERFORM pg_advisory_xact_lock(hashtextextended('tickwheel', 1));
  IF private.is_new_era() THEN
    PERFORM setval('tickwheel.ids', micros) WHERE nextval('tickwheel.ids') < micros;
    PERFORM setval('tickwheel.era', tickwheel.started());
  END IF;
  -- This gives up the lock, which a caller's transaction might keep for long. Sequences stay as they are.
  RAISE no_data_found;
EXCEPTION WHEN no_data_found THEN
END $$;
