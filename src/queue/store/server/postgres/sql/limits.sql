-- Setting limits, and listing groups.

CREATE FUNCTION private.set_limit(c private.client, s private.step) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  opened tickwheel.books;
  book tickwheel.books;
BEGIN
  IF s.allowance IS NULL AND NOT private.has_gates(c.queue) THEN
    RETURN;
  END IF;
  opened := private.open_book(c);
  book := opened;
  IF s.scope = 'queue' THEN
    book.queue_limit := s.allowance;
  ELSIF s.scope = 'group' THEN
    book.last_number := book.last_number + 1;
    INSERT INTO tickwheel.gates (queue, name, own_limit, served_number)
    VALUES (c.queue, s.name, s.allowance, book.last_number)
    ON CONFLICT (queue, name) DO UPDATE SET own_limit = s.allowance;
    book := private.settle(c, book, ARRAY[private.nudge(s.name)], NULL);
  ELSIF book.group_limit IS DISTINCT FROM s.allowance THEN
    book.group_limit := s.allowance;
    book.review := '';
  END IF;
  PERFORM private.close_book(opened, book), private.wake(c, 0);
END $$;

-- Answers with one more than `s.most` if there are that many, each as JSON.
CREATE FUNCTION private.groups(c private.client, s private.step) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT json_build_object(
      'name', encode(name, 'hex'), 'members', members, 'leases', leases,
      'own_limit', own_limit, 'group_limit', (SELECT group_limit FROM private.book(c.queue)))
    FROM tickwheel.gates WHERE queue = c.queue AND name > coalesce(s.name, '') ORDER BY name LIMIT s.most + 1);
END $$;
