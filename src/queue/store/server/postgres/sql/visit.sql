-- A step in a caller's own transaction. That can stay open for long, so it locks only the messages that it changes:
-- no row of a queue or a group, no dead letter, and no message that another has leased. A refusal leaves no lock,
-- and aborts nothing.
--
-- The entries are `insert_for_caller` and `act_for_caller`.

-- Their client. It may then be given `max_len` and `evicts`.
CREATE FUNCTION private.caller(its_queue bytea, OUT c private.client) LANGUAGE plpgsql AS $$
BEGIN
  IF private.is_new_era() THEN
    PERFORM private.begin_era();
  END IF;
  c.queue := its_queue;
  c.by_caller := true;
  -- `LEASE_LAPSED` and `MAX_FAILURES`, for the callers that have no library.
  c.lease_lapsed := 'the lease lapsed';
  c.max_failures := 10;
  c.clock := tickwheel.clock();
  c.now := c.clock / 1000;
END $$;

-- Where a message stands with all that no client has written yet. It is 'over' if it has died, but 'unplanned' if
-- its series then goes on.
CREATE FUNCTION private.true_standing(m tickwheel.messages, given bigint, now bigint)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN private.dies_at(m) <= now
              THEN CASE WHEN private.has_successor(m.schedule, m.remaining) THEN 'unplanned' ELSE 'over' END
              WHEN m.lease_end <= now THEN 'waiting' ELSE private.standing(m.receipt, m.lease_end, m.ended, given, now) END
$$;

-- To take a key from a leased holder at once would keep its consumer from settling it. So the newcomer is an
-- *heir*, and `inherit` gives it the key at the commit. Until then the transaction notes the key's hash, and
-- looks for that key only among its own heirs.
CREATE FUNCTION private.key_hash(its_queue bytea, its_key bytea) RETURNS text LANGUAGE sql IMMUTABLE
AS $$ SELECT encode(substr(sha256(sha256(its_queue) || its_key), 1, 16), 'hex') || ' ' $$;

CREATE FUNCTION private.is_inherited(its_queue bytea, its_key bytea) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT (current_setting('tickwheel.heirs', true) <> ''
          AND strpos(current_setting('tickwheel.heirs', true), private.key_hash(its_queue, its_key)) > 0) IS TRUE
$$;

-- Finds a message by its id or its key, and its true standing. If that is `wanted`, it locks the message and brings
-- it up to date. The dead letter of an occurrence is left to the library, and the next one stands in its place.
CREATE FUNCTION private.seize(
  c private.client, INOUT message bigint, its_key bytea, given bigint, wanted text[], OUT standing text
) LANGUAGE plpgsql AS $$
DECLARE
  m tickwheel.messages;
BEGIN
  LOOP
    IF private.is_inherited(c.queue, its_key) THEN
      SELECT id INTO message FROM tickwheel.messages
      WHERE queue = c.queue AND written = tickwheel.xid() AND key = its_key AND NOT holds_key;
    ELSIF its_key IS NOT NULL THEN
      SELECT id INTO message FROM tickwheel.messages WHERE queue = c.queue AND key = its_key AND holds_key;
    END IF;
    SELECT CASE WHEN its_key IS NULL AND private.dies_at(it) <= c.now THEN 'over'
                ELSE private.true_standing(it, given, c.now) END
    INTO standing FROM tickwheel.messages it WHERE id = message AND queue = c.queue;
    -- A key may have passed to another message meanwhile.
    CONTINUE WHEN NOT FOUND AND message IS NOT NULL AND its_key IS NOT NULL;
    EXIT WHEN (standing = ANY (wanted)) IS NOT TRUE;
    BEGIN
      SELECT * INTO m FROM tickwheel.messages it
      WHERE id = message AND private.true_standing(it, given, c.now) = standing FOR UPDATE;
      IF NOT FOUND OR its_key IS NOT NULL AND m.key IS NULL THEN
        -- Another came first, and the message is now locked all the same. Undo that, or its consumer would
        -- have to wait for this transaction.
        RAISE no_data_found;
      END IF;
    EXCEPTION WHEN no_data_found THEN
      CONTINUE;
    END;
    IF standing = 'unplanned' AND m.ended IS NULL THEN
      UPDATE tickwheel.messages SET holds_key = false, schedule = NULL WHERE id = message;
      message := nextval('tickwheel.ids');
      PERFORM private.enter(c.queue, ARRAY[message], ARRAY[private.successor(m, private.dies_at(m))], false, true);
    ELSIF standing = 'waiting' AND m.lease_end IS NOT NULL THEN
      PERFORM private.bring_up_to_date(c, message);
    END IF;
    EXIT;
  END LOOP;
END $$;

-- Answers as `act` does. The rule may make no dead letter.
CREATE FUNCTION private.act_for_caller(c private.client, s private.step) RETURNS text[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  it record := private.seize(c, s.id, s.key, s.receipt, s.applies_to);
  successor bigint;
BEGIN
  IF it.standing = ANY (s.applies_to) THEN
    successor := private.apply(
      c, ARRAY[it.message], s.rule, c.now, ARRAY[coalesce(s.at, private.after(c.clock, s.delay))]);
  END IF;
  RETURN ARRAY[nullif(it.standing, 'over'), successor::text, NULL];
END $$;

-- After a clash: takes the key from a holder whose life is over. Returns any other holder, or 0 for one that is
-- newer than the transaction's snapshot.
CREATE FUNCTION private.free_key(c private.client, its_key bytea, spare_id bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  holder bigint := 0;
  is_taken boolean;
BEGIN
  IF current_setting('transaction_isolation') = 'read committed' THEN
    UPDATE tickwheel.messages m SET holds_key = false
    WHERE queue = c.queue AND key = its_key AND holds_key AND private.true_standing(m, NULL, c.now) = 'over';
    RETURN (SELECT id FROM tickwheel.messages WHERE queue = c.queue AND key = its_key AND holds_key);
  END IF;
  -- Under SERIALIZABLE a search would clash with the sends of all neighbouring keys, and a conflict does not.
  BEGIN
    INSERT INTO tickwheel.messages AS m (id, due, queue, key, payload) VALUES (spare_id, 0, c.queue, its_key, '')
    ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key
    DO UPDATE SET holds_key = private.true_standing(m, NULL, c.now) <> 'over'
    RETURNING nullif(id, spare_id), holds_key INTO holder, is_taken;
    IF is_taken THEN
      -- Undo the row that was added, or the lock on a holder that lives on.
      RAISE no_data_found;
    END IF;
    RETURN NULL;
  EXCEPTION WHEN no_data_found OR serialization_failure THEN
    RETURN holder;
  END;
END $$;

-- Returns whether it has added the message. If not, its key is taken.
CREATE FUNCTION private.try_to_enter(c private.client, id bigint, d private.draft)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF d.key IS NULL OR current_setting('transaction_isolation') = 'read committed' THEN
    RETURN private.enter(c.queue, ARRAY[id], ARRAY[d], d.key IS NOT NULL, true) <> '{}';
  END IF;
  -- Here ON CONFLICT would abort the transaction for a holder that is newer than its snapshot.
  BEGIN
    RETURN private.enter(c.queue, ARRAY[id], ARRAY[d], false, true) <> '{}';
  EXCEPTION WHEN unique_violation THEN
    RETURN false;
  END;
END $$;

-- Whether `max_len` leaves room, as far as this transaction can see, and at the cost of which locked message.
CREATE FUNCTION private.find_room(c private.client, OUT has_room boolean, OUT victim bigint) LANGUAGE plpgsql AS $$
DECLARE
  excess bigint := private.length(c) + 1 - c.max_len;
BEGIN
  has_room := excess <= 0 OR EXISTS (
    SELECT FROM tickwheel.messages WHERE queue = c.queue AND lease_end IS NULL AND expires <= c.now OFFSET excess - 1);
  IF NOT has_room AND c.evicts THEN
    SELECT id INTO victim FROM tickwheel.messages
    WHERE id > 0 AND queue = c.queue AND lease_end IS NULL AND schedule IS NULL AND (expires <= c.now) IS NOT TRUE
    ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED;
    has_room := FOUND;
  END IF;
END $$;

-- Answers as `insert` does, for one message that starts no series.
CREATE FUNCTION private.insert_for_caller(c private.client, s private.step, d private.draft)
RETURNS text[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  new_id bigint := nextval('tickwheel.ids');
  result record;
  verdict text;
  other bigint;
  victim bigint;
BEGIN
  d.is_heir := private.is_inherited(c.queue, d.key);
  LOOP
    IF d.key IS NOT NULL AND (NOT s.only_refuses OR d.is_heir OR c.max_len IS NOT NULL) THEN
      result := private.seize(c, NULL, d.key, NULL, CASE WHEN NOT s.only_refuses THEN '{waiting,unplanned}'::text[] END);
      other := result.message;
      verdict := s.clashes ->> CASE WHEN result.standing = 'in_flight' THEN 'leased_single'
                                    WHEN result.standing <> 'over' THEN 'waiting_single' END;
      EXIT WHEN verdict IN ('duplicate', 'in_flight');
    END IF;
    IF verdict = 'replace' THEN
      PERFORM private.leave(c, ARRAY[other], NULL, private.removal('replaced'), c.now);
    ELSIF c.max_len IS NOT NULL AND victim IS NULL THEN
      result := private.find_room(c);
      victim := result.victim;
      IF NOT result.has_room THEN
        RETURN ARRAY['full', new_id::text, NULL];
      END IF;
    END IF;
    IF verdict = 'displace' THEN
      d.is_heir := true;
      PERFORM set_config(
        'tickwheel.heirs', concat(current_setting('tickwheel.heirs', true), private.key_hash(c.queue, d.key)), true);
    END IF;

    IF private.try_to_enter(c, new_id, d) THEN
      IF victim IS NOT NULL THEN
        UPDATE tickwheel.messages SET evicted = true, expires = c.now, written = DEFAULT WHERE id = victim;
        PERFORM private.announce_later(victim);
      END IF;
      EXIT;
    END IF;
    other := private.free_key(c, d.key, new_id);
    IF other IS NOT NULL AND s.only_refuses THEN
      verdict := 'duplicate';
      EXIT;
    ELSIF other = 0 THEN
      RAISE 'a message that is newer than this transaction has the key' USING ERRCODE = 'serialization_failure';
    END IF;
  END LOOP;
  RETURN ARRAY[verdict, new_id::text, CASE WHEN verdict IS NOT NULL THEN other::text END];
END $$;

-- Gives an heir its key, as a debounce at this moment would.
CREATE FUNCTION private.inherit(c private.client, heir bigint, its_key bytea) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  done text := private.take('tickwheel.heirs');
  holder record;
BEGIN
  -- The transaction may have removed it again, or an earlier trigger may have done this.
  WHILE EXISTS (SELECT FROM tickwheel.messages WHERE id = heir AND NOT holds_key) LOOP
    holder := private.seize(c, NULL, its_key, NULL, '{waiting,unplanned,in_flight,over}');
    IF holder.standing = 'in_flight' THEN
      done := private.displace(holder.message);
    ELSIF holder.standing = 'over' THEN
      UPDATE tickwheel.messages SET holds_key = false WHERE id = holder.message;
    ELSIF holder.standing IS NOT NULL THEN
      done := private.leave(c, ARRAY[holder.message], NULL, private.removal('replaced'), c.now);
    END IF;
    BEGIN
      UPDATE tickwheel.messages SET holds_key = true WHERE id = heir;
    EXCEPTION WHEN unique_violation THEN
      IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'a message that is newer than this transaction has the key' USING ERRCODE = 'serialization_failure';
      END IF;
    END;
  END LOOP;
END $$;
