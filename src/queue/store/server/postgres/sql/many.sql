-- Steps on many messages at once. Each deals with the plain cases in a few statements, and with any
-- other message as if it had come alone.

CREATE FUNCTION private.bring_all_up_to_date(c private.client, ids bigint[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM private.find(c, message, NULL, false) FROM unnest(ARRAY(
    SELECT id FROM tickwheel.messages
    WHERE id = ANY (ids) AND queue = c.queue AND coalesce(lease_end, expires) <= c.now)) message;
END $$;

-- Answers as `act` does, for each. An empty answer means that all were held, and none has a successor.
CREATE FUNCTION private.act_on_all(c private.client, s private.step) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  ids bigint[] := s.ids[s.first:s.last];
  receipts bigint[] := s.receipts[s.first:s.last];
  ats bigint[] := s.ats[s.first:s.last];
  delays bigint[] := s.delays[s.first:s.last];
  result record;
  done bigint[];
  standings text[];
  successors bigint[];
  times bigint[];
  answer text[];
  place integer := 1;
BEGIN
  IF (s.rule).effect = 'end' THEN
    -- These are acknowledgements.
    result := private.leave(c, ids, receipts, s.rule, c.now, s.gaps[s.first:s.last]);
    IF cardinality(result.gone) = cardinality(ids) AND result.successors IS NULL AND NOT c.careful THEN
      RETURN '{}';
    END IF;
    SELECT array_agg(id), array_agg(successor) INTO done, successors FROM (
      SELECT id, result.successors[n] AS successor FROM unnest(result.gone) WITH ORDINALITY one(id, n) ORDER BY id) sorted;
  ELSE
    SELECT array_agg(id), array_agg(standing), array_agg(coalesce(ats[n], private.after(c.clock, delays[n])))
    INTO done, standings, times
    FROM (SELECT id, receipt, lease_end, ended, private.place(id, ids) AS n FROM tickwheel.messages
          WHERE id = ANY (ids) AND queue = c.queue AND (coalesce(lease_end, expires) <= c.now) IS NOT TRUE
          ORDER BY id OFFSET 0 FOR UPDATE) m,
      LATERAL (SELECT private.standing(receipt, lease_end, ended, receipts[n], c.now)) its(standing)
    WHERE standing = ANY (s.applies_to);
    PERFORM private.apply(c, done, s.rule, c.now, times) WHERE done IS NOT NULL;
  END IF;
  FOR n IN 1..cardinality(ids) LOOP
    IF done[place] = ids[n] THEN
      answer[3 * n - 2] := coalesce(standings[place], 'held');
      answer[3 * n - 1] := successors[place];
      answer[3 * n] := NULL;
      place := place + 1;
    ELSE
      SELECT ids[n], receipts[n], ats[n], delays[n] INTO s.id, s.receipt, s.at, s.delay;
      answer := answer || private.act(c, s);
    END IF;
  END LOOP;
  RETURN answer;
END $$;

-- Answers as `resend` does, for each, or with one word as `insert` does.
CREATE FUNCTION private.resend_all(
  c private.client, INOUT b private.bookmark, s private.step, OUT answer text[]
) LANGUAGE plpgsql AS $$
DECLARE
  ids bigint[] := s.ids[s.first:s.last];
  letters bigint[];
  new_ids bigint[];
  drafts private.draft[];
  has_keys boolean;
  added bigint[];
  place integer := 1;
  result record;
BEGIN
  IF c.max_len IS NOT NULL THEN
    b := private.recount(c, b, nextval('tickwheel.ids') + 1);
  END IF;
  IF c.max_len IS NULL OR b.live + cardinality(ids) <= c.max_len THEN
    letters := ARRAY(
      SELECT id FROM (
        SELECT id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM unnest(ids) wanted, LATERAL (
          SELECT id, octet_length(payload) AS size FROM tickwheel.dead_letters
          WHERE id = wanted AND queue = c.queue OFFSET 0 FOR UPDATE) one
      ) sized WHERE before < c.max_bytes);
    new_ids := private.new_ids(cardinality(letters));
    SELECT array_agg(draft), bool_or((draft).key IS NOT NULL) INTO drafts, has_keys FROM unnest(letters) letter, LATERAL (
      SELECT private.revived(dead, c.now) AS draft FROM tickwheel.dead_letters dead WHERE id = letter OFFSET 0) one;
    added := private.enter(c.queue, new_ids, drafts, has_keys);
    IF cardinality(added) < cardinality(letters) THEN
      SELECT array_agg(letter), array_agg(id) INTO letters, new_ids
      FROM unnest(letters, new_ids) pair(letter, id) WHERE id = ANY (added);
    END IF;
    PERFORM private.remove_dead(c, letters, 'resent');
  END IF;
  IF letters = ids AND NOT c.careful THEN
    answer := ARRAY[new_ids::text];
    RETURN;
  END IF;
  FOR n IN 1..cardinality(ids) LOOP
    IF letters[place] = ids[n] THEN
      answer[3 * n - 2] := NULL;
      answer[3 * n - 1] := new_ids[place];
      answer[3 * n] := NULL;
      place := place + 1;
    ELSE
      s.id := ids[n];
      result := private.resend(c, b, s);
      b := result.b;
      answer := answer || result.answer;
    END IF;
  END LOOP;
END $$;
