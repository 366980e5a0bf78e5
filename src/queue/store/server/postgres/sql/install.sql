-- Creates the schema `tickwheel`, or brings it up to date. It does only what is missing.
  prefix CONSTANT text := format('r%s_', revision);
  patience CONSTANT text := current_setting('lock_timeout');
  version integer := 0;
  installed integer[];
  right_to_grant text;
BEGIN
  PERFORM pg_advisory_xact_lock(hashtextextended('tickwheel', 0));
  -- Other calls would queue behind a migration that waits for a table. It fails instead, to be run again.
  PERFORM set_config('lock_timeout', '100ms', true);
  IF EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
             WHERE nspname = 'tickwheel' AND proname = 'version') THEN
    version := tickwheel.version();
  END IF;
  FOR number IN version + 1..cardinality(migrations) LOOP
    EXECUTE migrations[number];
  END LOOP;
  IF NOT tickwheel.serves(cardinality(migrations)) THEN
    RAISE 'the schema has version %, which does not serve this release', version USING ERRCODE = 'TW001';
  END IF;

  installed := ARRAY(SELECT substring(proname FROM '^r(\d+)_run$')::integer FROM pg_proc
                     WHERE pronamespace = 'tickwheel'::regnamespace AND proname ~ '^r\d+_run$');
  IF revision <> ALL (installed) THEN
    EXECUTE replace(functions, 'private.', 'tickwheel.' || prefix);
    -- Every role that works here may read the clock.
    FOR right_to_grant IN
      SELECT format('EXECUTE ON FUNCTION %s TO %s', new.oid::regprocedure,
                    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
      FROM pg_proc new, pg_proc clock, aclexplode(coalesce(clock.proacl, acldefault('f', clock.proowner)))
      WHERE clock.oid = 'tickwheel.clock()'::regprocedure
        AND new.pronamespace = clock.pronamespace AND starts_with(new.proname, prefix)
    LOOP
      EXECUTE 'GRANT ' || right_to_grant;
    END LOOP;
  END IF;
  -- All releases share these, so the latest has the say. To replace a function keeps its rights.
  IF revision > ALL (installed) THEN
    EXECUTE replace(for_callers, 'private.', 'tickwheel.' || prefix);
  END IF;
  PERFORM set_config('lock_timeout', patience, true);
END
