-- The functions for a caller's own transaction. That can stay open for long, so they lock nothing but
-- the one message: no row of a queue, and no dead letter.

-- Sends a message when the transaction commits. Returns its id, or NULL if the key is taken.
CREATE OR REPLACE FUNCTION tickwheel.send(
  queue text, payload bytea, delay interval DEFAULT '0', key text DEFAULT NULL,
  time_to_live interval DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
  clock bigint := tickwheel.clock();
  reads_committed boolean := current_setting('transaction_isolation') = 'read committed';
  its_queue bytea;
  new private.draft;
  new_id bigint;
BEGIN
  IF delay IS NULL THEN
    RAISE 'the delay is NULL' USING ERRCODE = 'null_value_not_allowed';
  END IF;
  its_queue := private.checked('a queue''s name', convert_to(queue, 'UTF8'), 1, 255);
  new.payload := private.checked('a payload', payload, 0, 16777216);
  IF key IS NOT NULL THEN
    new.key := private.checked('a key', convert_to(key, 'UTF8'), 1, 1024);
  END IF;
  new.due := private.after(clock, private.micros(delay));
  new.time_to_live := private.after(0, private.micros(time_to_live));
  IF private.is_new_era() THEN
    PERFORM private.begin_era();
  END IF;
  new_id := nextval('tickwheel.ids');
  LOOP
    IF new.key IS NULL OR reads_committed THEN
      IF private.enter(its_queue, ARRAY[new_id], ARRAY[new], new.key IS NOT NULL, true) <> '{}' THEN
        RETURN new_id;
      END IF;
    ELSE
      -- Here ON CONFLICT would abort the transaction for a holder that is newer than its snapshot.
      BEGIN
        PERFORM private.enter(its_queue, ARRAY[new_id], ARRAY[new], false, true);
        RETURN new_id;
      EXCEPTION WHEN unique_violation THEN
      END;
    END IF;
    -- The key is taken. A holder whose life is over gives it up, and the insert is tried again.
    IF reads_committed THEN
      UPDATE tickwheel.messages m SET holds_key = false
      WHERE queue = its_queue AND key = new.key AND holds_key AND private.is_over(m, clock / 1000);
      -- A client may have buried the holder just now, which frees the key as well.
      EXIT WHEN NOT FOUND
        AND EXISTS (SELECT FROM tickwheel.messages WHERE queue = its_queue AND key = new.key AND holds_key);
    ELSE
      EXIT WHEN NOT private.free_key(its_queue, new.key, new_id, clock / 1000);
    END IF;
  END LOOP;
  RETURN NULL;
END $$;

-- Removes the waiting message with this key, and its series, when the transaction commits. Returns
-- 'done', 'in flight' or 'unknown'.
CREATE OR REPLACE FUNCTION tickwheel.cancel_key(queue text, key text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
  its_queue bytea := private.checked('a queue''s name', convert_to(queue, 'UTF8'), 1, 255);
  its_key bytea := convert_to(key, 'UTF8');
  now bigint := tickwheel.clock() / 1000;
  holder record;
BEGIN
  LOOP
    SELECT id, lease_end, private.is_over(m, now) AS is_over INTO holder
    FROM tickwheel.messages m WHERE queue = its_queue AND key = its_key AND holds_key;
    IF NOT FOUND OR holder.is_over THEN
      RETURN 'unknown';
    ELSIF holder.lease_end > now THEN
      RETURN 'in flight';
    END IF;
    BEGIN
      PERFORM FROM tickwheel.messages WHERE id = holder.id AND coalesce(lease_end, 0) <= now FOR UPDATE;
      IF FOUND THEN
        PERFORM private.leave(NULL, ARRAY[holder.id]);
        RETURN 'done';
      END IF;
      -- A consumer came first, and its message is now locked all the same. Undo that, or the
      -- acknowledgement would have to wait for this transaction.
      RAISE no_data_found;
    EXCEPTION WHEN no_data_found THEN
    END;
  END LOOP;
END $$;

-- A caller's transaction can last, so whether its message is due soon is decided as it commits.
CREATE OR REPLACE FUNCTION tickwheel.announce_at_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF private.is_soon(NEW.due, tickwheel.clock() / 1000) THEN
    -- The server folds equal notifications into one.
    PERFORM pg_notify(tickwheel.channel(NEW.queue),
                      CASE WHEN NEW.expires IS NULL THEN '0 - -' ELSE '0 0 -' END);
  END IF;
  RETURN NULL;
END $$;
