-- Taking in messages from another store.

-- Answers with 'duplicate' and the holder of a key, or else with NULL and the queue's memento.
CREATE FUNCTION private.import(c private.client, s private.step, drafts private.draft[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  done text := pg_advisory_xact_lock(private.lock_key(c.queue, 'import'));
  present bytea := (SELECT memento FROM tickwheel.queues WHERE queue = c.queue);
  past jsonb;
  d private.draft;
  letter tickwheel.messages;
  holder bigint;
  has_ties boolean := false;
  in_turn bytea[] := '{}';
  ids bigint[] := '{}';
  live private.draft[] := '{}';
BEGIN
  IF coalesce(present, '') <> s.expected THEN
    RETURN ARRAY[NULL, encode(present, 'hex')];
  END IF;
  FOR past IN SELECT jsonb_array_elements(s.pasts) LOOP
    d := drafts[(past ->> 'draft')::integer];
    holder := CASE WHEN d.key IS NOT NULL AND past ->> 'reason' IS NULL THEN private.find(c, NULL, d.key, false) END;
    IF holder IS NOT NULL THEN
      RETURN ARRAY['duplicate', holder::text];
    END IF;
  END LOOP;

  FOR past IN SELECT jsonb_array_elements(s.pasts) LOOP
    d := jsonb_populate_record(drafts[(past ->> 'draft')::integer], past);
    has_ties := has_ties OR d.group_name IS NOT NULL OR d.chain IS NOT NULL;
    IF past ->> 'reason' IS NULL THEN
      -- One that has been delivered keeps its turn, unless another of its chain has it here.
      IF d.first_due IS NOT NULL AND d.chain <> ALL (in_turn) AND d.chain IS NOT NULL
         AND (SELECT place FROM private.first_in(c.queue, 'chain', d.chain, '{0,0}')) IS DISTINCT FROM 0 THEN
        d.has_turn := true;
        in_turn := in_turn || d.chain;
      END IF;
      ids := ids || nextval('tickwheel.ids');
      live := live || d;
    ELSE
      SELECT nextval('tickwheel.ids'), d.due, d.attempts, d.time_to_live, d.slot, d.key, d.extras, d.error, d.payload,
             d.sent, d.first_due, d.resent_from, d.group_name, d.chain, d.failures
      INTO letter.id, letter.due, letter.attempts, letter.time_to_live, letter.slot, letter.key, letter.headers,
           letter.error, letter.payload, letter.sent, letter.first_due, letter.resent_from, letter.group_name,
           letter.chain, letter.failures;
      done := private.bury(c, letter, (past ->> 'died')::bigint, past ->> 'reason');
    END IF;
  END LOOP;
  IF cardinality(private.enter(c.queue, ids, live, true)) < cardinality(ids) THEN
    -- The client tries again, and then finds the holder.
    RAISE 'another transaction has just taken a key' USING ERRCODE = 'lock_not_available';
  END IF;

  IF has_ties THEN
    PERFORM private.tidy_gates(c);
  END IF;
  IF s.memento IS NOT NULL THEN
    present := nullif(s.memento, '');
    INSERT INTO tickwheel.queues (queue, memento) VALUES (c.queue, present)
    ON CONFLICT (queue) DO UPDATE SET memento = present;
  END IF;
  RETURN ARRAY[NULL, encode(present, 'hex')];
END $$;
