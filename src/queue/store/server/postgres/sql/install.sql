-- Creates the schema `tickwheel`, or brings it up to date. It does only what is missing.
  prefix CONSTANT text := format('r%s_', revision);
  patience CONSTANT text := current_setting('lock_timeout');
  version integer := 0;
  installed integer[];
  right_to_grant text;
  old_functions oid[];
  old_relations oid[];
BEGIN
  PERFORM pg_advisory_xact_lock(hashtextextended('tickwheel', 0));
  -- Other calls would queue behind a migration that waits for a table. It fails instead, to be run again.
  PERFORM set_config('lock_timeout', '100ms', true);
  IF EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
             WHERE nspname = 'tickwheel' AND proname = 'version') THEN
    version := tickwheel.version();
  END IF;
  old_functions := ARRAY(SELECT oid FROM pg_proc WHERE pronamespace = to_regnamespace('tickwheel'));
  old_relations := ARRAY(SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('tickwheel'));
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
  END IF;
  -- All releases share these, so the latest has the say. To replace a function keeps its rights.
  IF revision > ALL (installed) THEN
    EXECUTE replace(for_callers, 'private.', 'tickwheel.' || prefix);
  END IF;

  -- A role gets the rights to what is new that it has to the clock, the messages and the ids.
  FOR right_to_grant IN
    SELECT format('%s ON %s TO %s', privilege, object,
                  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM (
      SELECT privilege_type, 'FUNCTION ' || new.oid::regprocedure, grantee
      FROM pg_proc new, pg_proc model, aclexplode(coalesce(model.proacl, acldefault('f', model.proowner)))
      WHERE model.oid = 'tickwheel.clock()'::regprocedure
        AND new.pronamespace = model.pronamespace AND new.oid <> ALL (old_functions)
      UNION
      -- To add or remove a message may take any kind of write to the other tables.
      SELECT CASE WHEN privilege_type IN ('INSERT', 'DELETE') THEN 'SELECT, INSERT, UPDATE, DELETE'
                  ELSE privilege_type END, new.oid::regclass::text, grantee
      FROM pg_class new, pg_class model, aclexplode(coalesce(
        model.relacl, acldefault(CASE model.relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", model.relowner)))
      WHERE version > 0 AND model.oid IN ('tickwheel.messages'::regclass, 'tickwheel.ids'::regclass)
        AND (new.relnamespace, new.relkind) = (model.relnamespace, model.relkind)
        AND new.oid <> ALL (old_relations)
    ) rights(privilege, object, grantee)
  LOOP
    EXECUTE 'GRANT ' || right_to_grant;
  END LOOP;
  PERFORM set_config('lock_timeout', patience, true);
END
