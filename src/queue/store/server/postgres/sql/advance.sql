-- For tests: moves a queue's times back, as if so many milliseconds had passed.

CREATE FUNCTION private.earlier(millis bigint, span bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT CASE WHEN millis < tickwheel.never() THEN greatest(millis - span, 0) ELSE millis END';

CREATE FUNCTION private.all_earlier(failures tickwheel.failure[], span bigint)
RETURNS tickwheel.failure[] LANGUAGE sql IMMUTABLE STRICT
AS 'SELECT ARRAY(SELECT (attempt, private.earlier(at, span), process, error)::tickwheel.failure FROM unnest(failures))';

CREATE FUNCTION private.advance(c private.client, span bigint, leases boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  opened tickwheel.books := CASE WHEN private.has_gates(c.queue) THEN private.open_book(c) END;
  book tickwheel.books := opened;
  ids bigint[];
BEGIN
  ids := ARRAY(SELECT id FROM tickwheel.messages WHERE queue = c.queue AND written > 0 FOR UPDATE);
  PERFORM tickwheel.unfile(ARRAY(SELECT l FROM private.lines_of(ids) l));
  UPDATE tickwheel.messages
  SET due = private.earlier(tickwheel.true_due(due), span) + due - tickwheel.true_due(due),
      expires = private.earlier(expires, span), slot = private.earlier(slot, span),
      ended = private.earlier(ended, span), start = private.earlier(start, span),
      sent = private.earlier(sent, span), first_due = private.earlier(first_due, span),
      failures = private.all_earlier(failures, span), written = DEFAULT,
      lease_end = private.earlier(lease_end, CASE WHEN leases THEN span ELSE 0 END)
  WHERE id = ANY (ids);
  INSERT INTO tickwheel.lines SELECT * FROM private.lines_of(ids);
  UPDATE tickwheel.dead_letters
  SET due = private.earlier(due, span), slot = private.earlier(slot, span), died = private.earlier(died, span),
      sent = private.earlier(sent, span), first_due = private.earlier(first_due, span),
      failures = private.all_earlier(failures, span)
  WHERE queue = c.queue AND rank > 0;
  UPDATE tickwheel.history
  SET due = private.earlier(due, span), slot = private.earlier(slot, span), ended = private.earlier(ended, span),
      sent = private.earlier(sent, span), first_due = private.earlier(first_due, span),
      failures = private.all_earlier(failures, span)
  WHERE queue = c.queue AND ended > -1;

  IF opened.queue IS NOT NULL THEN
    UPDATE tickwheel.gates
    SET pace_last = private.earlier(pace_last, span), served_at = private.earlier(served_at, span), floor = '{0,0}'
    WHERE queue = c.queue;
    book.pace_last := private.earlier(book.pace_last, span);
    book.plain_turn[1] := private.earlier(book.plain_turn[1], span);
    book.review := '';
    PERFORM private.close_book(opened, book);
    WHILE NOT private.tidy_gates(c) LOOP END LOOP;
  END IF;
  PERFORM pg_notify(tickwheel.channel(c.queue), '0 0 -');
END $$;
