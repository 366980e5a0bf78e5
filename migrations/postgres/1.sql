-- The schema `tickwheel`. Run all of it in one transaction.
--
-- Times are milliseconds since the Unix epoch, on the server's clock. Names, keys and errors may hold
-- NUL, so they are UTF-8 in `bytea`.

DO $$ BEGIN
  -- `IF NOT EXISTS` would need the right to create it even where it exists.
  IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'tickwheel') THEN
    CREATE SCHEMA tickwheel;
  END IF;
END $$;

-- Not IMMUTABLE, or an open connection would keep the old value after an upgrade.
CREATE FUNCTION tickwheel.version() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 1';

-- Whether a client that was written for this version may work here. The schema decides, so that a later
-- one can go on serving older processes during a rolling deploy.
CREATE FUNCTION tickwheel.serves(client_version integer) RETURNS boolean LANGUAGE sql STABLE
AS 'SELECT client_version = tickwheel.version()';

-- The one reading of the time, in microseconds.
CREATE FUNCTION tickwheel.clock() RETURNS bigint LANGUAGE sql
AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint';

-- The last millisecond of the year 9999.
CREATE FUNCTION tickwheel.never() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 253402300799999';

-- A time no later than `never`. NULL stays NULL, which is why this is `int8smaller` and not `least`.
-- `int8larger` stands for `greatest` elsewhere for the same reason.
CREATE FUNCTION tickwheel.capped(millis bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT int8smaller(millis, tickwheel.never())';

-- The time after a delay, rounded up. With no delay it is rounded down, and so has come.
CREATE FUNCTION tickwheel.after(clock bigint, micros bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT tickwheel.capped((clock + micros + CASE micros WHEN 0 THEN 0 ELSE 999 END) / 1000)';

CREATE FUNCTION tickwheel.xid() RETURNS bigint LANGUAGE sql STABLE
AS 'SELECT pg_current_xact_id()::text::bigint';

-- A queue needs no row here to have messages.
CREATE TABLE tickwheel.queues (
  queue bytea PRIMARY KEY,
  paused boolean NOT NULL DEFAULT false,
  max_dead bigint
);

CREATE SEQUENCE tickwheel.ids;

CREATE TABLE tickwheel.messages (
  id bigint PRIMARY KEY,
  -- The transaction that last set one of its times. See `tickwheel.bookmark`.
  written bigint NOT NULL DEFAULT tickwheel.xid(),
  due bigint NOT NULL,
  attempts bigint NOT NULL DEFAULT 0,
  time_to_live bigint,
  expires bigint,
  -- While it is leased. `lapse` is the wait that follows the end of the lease, or NULL for death.
  lease_end bigint,
  receipt bigint,
  lapse bigint,
  -- In a series. Until a client has planned this occurrence, `ended` is when the last one ended.
  slot bigint,
  remaining bigint,
  ended bigint,
  start bigint,
  -- False once `tickwheel.send` has found its life over, and has given its key to a new message.
  holds_key boolean NOT NULL DEFAULT true,
  -- Whether `tickwheel.send` wrote it, which makes it notify at the commit.
  from_sql boolean NOT NULL DEFAULT false,
  queue bytea NOT NULL,
  key bytea,
  schedule bytea,
  headers bytea,
  error bytea,
  payload bytea NOT NULL
) WITH (
  -- Each message leaves two dead rows, so vacuum early and at full speed. Truncating would lock the
  -- table, to give back room that is soon needed again.
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000,
  autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false
);

-- Each index is partial on its own column, so the planner can use it only for the query that it is
-- meant for. It cannot choose well, because a queue's statistics are soon out of date.
CREATE INDEX waiting ON tickwheel.messages (queue, due, id)
WHERE lease_end IS NULL AND due IS NOT NULL;
CREATE INDEX expiring ON tickwheel.messages (queue, expires, id)
WHERE lease_end IS NULL AND expires IS NOT NULL;
CREATE INDEX leased ON tickwheel.messages (queue, lease_end, id) WHERE lease_end IS NOT NULL;
CREATE INDEX series ON tickwheel.messages (queue, id) WHERE schedule IS NOT NULL;
CREATE INDEX written ON tickwheel.messages (queue, written) WHERE written IS NOT NULL;
CREATE UNIQUE INDEX keyed ON tickwheel.messages (queue, key) WHERE key IS NOT NULL AND holds_key;

CREATE TABLE tickwheel.dead_letters (
  id bigint PRIMARY KEY,
  rank bigint NOT NULL,
  died bigint NOT NULL,
  due bigint NOT NULL,
  attempts bigint NOT NULL,
  time_to_live bigint,
  slot bigint,
  reason text NOT NULL,
  queue bytea NOT NULL,
  key bytea,
  headers bytea,
  error bytea,
  payload bytea NOT NULL
) WITH (vacuum_truncate = false, toast.vacuum_truncate = false);

CREATE INDEX ranked ON tickwheel.dead_letters (queue, rank) WHERE rank IS NOT NULL;

-- A death takes its rank from its queue's row, under a lock that lasts until the commit. So ranks are in
-- the order of commits, and a watch that has read one has missed none before it.
CREATE TABLE tickwheel.graveyards (
  queue bytea,
  last_rank bigint NOT NULL,
  letters bigint NOT NULL,
  dropped bigint NOT NULL DEFAULT 0,
  dropped_rank bigint NOT NULL DEFAULT 0,
  -- Rises with each update, so that the index leads to the live row before the dead ones that an old
  -- snapshot keeps.
  revision bigint NOT NULL DEFAULT 0,
  PRIMARY KEY (queue, revision)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false);

-- What each client's latest run answered, in case the reply was lost. Every run has a new row: the
-- versions of a single one would pile up behind an old snapshot, and each run would read them all.
CREATE TABLE tickwheel.memos (
  client bigint,
  serial bigint,
  keep_until bigint NOT NULL,
  answers text[] NOT NULL,
  PRIMARY KEY (client, serial)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false, toast.vacuum_truncate = false);

ALTER TABLE tickwheel.memos ALTER answers SET STORAGE EXTERNAL;

CREATE FUNCTION tickwheel.queue_names() RETURNS SETOF bytea LANGUAGE sql STABLE AS $$
  WITH RECURSIVE names(queue) AS (
    SELECT ''::bytea
    UNION ALL
    SELECT (SELECT m.queue FROM tickwheel.messages m
            WHERE m.queue > names.queue AND m.written > 0 ORDER BY m.queue LIMIT 1)
    FROM names WHERE names.queue IS NOT NULL
  )
  SELECT queue FROM names WHERE queue > '' UNION SELECT queue FROM tickwheel.queues ORDER BY 1
$$;
-- What the functions below pass to each other. `request.rs` writes a client and its steps as JSON.

-- A process's settings, and one run of its steps.
CREATE TYPE tickwheel.client AS (
  version integer,
  id bigint,
  queue bytea,
  lease bigint, -- In microseconds.
  attempts bigint, jitter float8, waits bigint[], -- The `Ladder` of `server.rs`.
  max_len bigint, evicts boolean,
  max_dead bigint, usual_max_dead bigint,
  memo_life bigint,
  -- Constants of the library.
  slice integer, slice_per_insert integer, max_batch integer, max_bytes bigint,
  time_to_plan bigint, lease_lapsed text,

  serial bigint,
  last_memo bigint, -- No memo of this client has a smaller serial.
  receipt bigint, -- For the leases of this run.
  patience bigint, -- How long to wait for other runs.
  alone boolean, careful boolean, -- See `tickwheel.run`.
  probe boolean, -- Whether to notify in any case, as a test of the client's listener.
  clock bigint, now bigint
);

CREATE TYPE tickwheel.step AS (
  kind text,
  -- The messages that it is about: one, or a range of the run's drafts or of `ids`.
  id bigint, key bytea, first integer, last integer, ids bigint[], receipts bigint[],
  -- The `Order` of `server.rs`. Its time is `at`, or `delay` microseconds from now.
  receipt bigint, applies_to text, effect text, at bigint, delay bigint, reason text, error bytea,
  -- What a taken key does: six letters from `clash_tables` in `server.rs`. A plain send has 'dddddd',
  -- for a duplicate whoever the holder is. Then the series that a draft starts.
  clashes text, schedule bytea, times bigint,
  -- A listing, a purge or a count goes on after `place`, which is a rank and an id.
  pile text, most integer, place bigint[], newest bigint,
  paused boolean, creates boolean
);

CREATE TYPE tickwheel.draft AS (
  due bigint, time_to_live bigint, slot bigint, key bytea, headers bytea, payload bytea
);

-- A row that `tickwheel.run` returns. With an id it is a message. Without one it ends a step, and holds
-- that step's `answer`.
CREATE TYPE tickwheel.reply AS (
  answer bigint[], bookmark text,
  id bigint, due bigint, attempts bigint, lease_end bigint,
  slot bigint, remaining bigint, ended bigint, start bigint, time_to_live bigint,
  rank bigint, died bigint, reason text,
  key bytea, schedule bytea, headers bytea, error bytea, payload bytea,
  more boolean
);

-- What a client has learnt of its queue, and hands back unread with its next run.
--
-- The head of each index fills with dead rows, which no vacuum may remove while any session holds an
-- older snapshot. So a scan starts at a floor: a time and an id, before which nothing is live. That
-- holds for the writes of all transactions below `next_xid`, but for the `pending` ones.
-- `tickwheel.lower_floors` reads what the others have written since, so a late commit is never missed.
CREATE TYPE tickwheel.bookmark AS (
  waiting bigint[], leased bigint[], expiring bigint[],
  next_xid bigint, pending bigint[], lowered_at bigint,
  -- How many messages the last catching up found overdue.
  overdue integer,
  -- For `max_len`: the live messages when the last id was `counted_at`, the least id that could be
  -- evicted, and whether the queue is known to be full in this step.
  live bigint, counted_at bigint, oldest bigint, is_full boolean
);
-- Notifications. Each holds the first time at which a message falls due, the first at which one may
-- die, and the client that sends it. A dash stands for none.

-- Nobody sleeps for longer than this without a look.
CREATE FUNCTION tickwheel.recheck() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT 10000::bigint';

-- A later time needs no notification, which would make its commit take turns with all others that
-- notify. The margin is for the commit itself.
CREATE FUNCTION tickwheel.is_soon(millis bigint, now bigint) RETURNS boolean LANGUAGE sql IMMUTABLE
AS 'SELECT millis < now + tickwheel.recheck() + 2000';

CREATE FUNCTION tickwheel.channel(queue bytea) RETURNS text LANGUAGE sql IMMUTABLE
AS $$ SELECT 'tickwheel_' || left(encode(sha256(queue), 'hex'), 32) $$;

-- Returns the two times for all that this transaction has written, and notifies if one is soon.
CREATE FUNCTION tickwheel.announce(c tickwheel.client) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
  own bigint := pg_current_xact_id_if_assigned()::text;
  first_due bigint;
  first_death bigint;
BEGIN
  IF own IS NOT NULL THEN
    SELECT min(due) FILTER (WHERE lease_end IS NULL),
           min(CASE WHEN lease_end IS NULL THEN expires WHEN lapse IS NULL THEN lease_end
                    ELSE int8larger(expires, lease_end) END)
    INTO first_due, first_death FROM tickwheel.messages WHERE queue = c.queue AND written = own;
  END IF;
  IF c.probe OR tickwheel.is_soon(least(first_due, first_death), c.now) THEN
    PERFORM pg_notify(tickwheel.channel(c.queue),
                      array_to_string(ARRAY[first_due, first_death, c.id], ' ', '-'));
  END IF;
  RETURN ARRAY[first_due, first_death];
END $$;

-- A caller's transaction can last, so whether its message is due soon is decided as it commits.
CREATE FUNCTION tickwheel.announce_at_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF tickwheel.is_soon(NEW.due, tickwheel.clock() / 1000) THEN
    -- The server folds equal notifications into one.
    PERFORM pg_notify(tickwheel.channel(NEW.queue),
                      CASE WHEN NEW.expires IS NULL THEN '0 - -' ELSE '0 0 -' END);
  END IF;
  RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON tickwheel.messages DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.from_sql) EXECUTE FUNCTION tickwheel.announce_at_commit();
-- The effects of `rules/life.rs`, and the lapses and expiries that happen while nobody looks.

-- The queue's row, if anything has died in it.
CREATE FUNCTION tickwheel.graveyard(its_queue bytea) RETURNS SETOF tickwheel.graveyards LANGUAGE sql STABLE
AS 'SELECT * FROM tickwheel.graveyards WHERE queue = its_queue ORDER BY revision DESC LIMIT 1';

-- The same, locked until the commit. `FOR UPDATE` would leave nothing locked where there is no row yet.
CREATE FUNCTION tickwheel.lock_graveyard(c tickwheel.client, OUT yard tickwheel.graveyards)
LANGUAGE plpgsql AS $$
BEGIN
  -- A careful run is alone. It would refuse a message if the run before it were slow to unlock this.
  IF NOT c.careful THEN
    PERFORM pg_advisory_xact_lock(hashtextextended(tickwheel.channel(c.queue), 1));
  END IF;
  SELECT * INTO yard FROM tickwheel.graveyard(c.queue);
END $$;

-- Counts letters that come and letters that are removed. Returns the last rank.
CREATE FUNCTION tickwheel.count_dead(c tickwheel.client, added bigint, removed bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  yard tickwheel.graveyards := tickwheel.lock_graveyard(c);
BEGIN
  IF yard.queue IS NULL THEN
    INSERT INTO tickwheel.graveyards (queue, last_rank, letters) VALUES (c.queue, added, added);
    RETURN added;
  END IF;
  UPDATE tickwheel.graveyards
  SET last_rank = last_rank + added, letters = letters + added - removed, revision = revision + 1
  WHERE queue = c.queue AND revision = yard.revision;
  RETURN yard.last_rank + added;
END $$;

-- Drops up to a slice of the letters that are over the bound. Returns whether that was all.
CREATE FUNCTION tickwheel.trim_dead(c tickwheel.client) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  bound bigint := coalesce(
    c.max_dead, (SELECT max_dead FROM tickwheel.queues WHERE queue = c.queue), c.usual_max_dead);
  yard tickwheel.graveyards;
BEGIN
  IF (SELECT letters FROM tickwheel.graveyard(c.queue)) > bound THEN
    yard := tickwheel.lock_graveyard(c);
  END IF;
  IF coalesce(yard.letters <= bound, true) THEN
    RETURN true;
  END IF;
  WITH gone AS (
    DELETE FROM tickwheel.dead_letters WHERE id = ANY (ARRAY(
      SELECT id FROM tickwheel.dead_letters WHERE queue = c.queue AND rank > yard.dropped_rank
      ORDER BY rank LIMIT least(yard.letters - bound, c.slice)))
    RETURNING rank
  )
  UPDATE tickwheel.graveyards
  SET revision = revision + 1, (letters, dropped, dropped_rank) = (
    -- If none was found, somebody has deleted letters by hand, and the count goes back to 0.
    SELECT coalesce(letters - nullif(count(*), 0), 0), dropped + count(*),
           coalesce(max(rank), dropped_rank) FROM gone)
  WHERE queue = c.queue AND revision = yard.revision;
  RETURN yard.letters - bound <= c.slice;
END $$;

CREATE FUNCTION tickwheel.remove_dead(c tickwheel.client, letter bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM tickwheel.dead_letters WHERE id = letter AND queue = c.queue;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  PERFORM tickwheel.count_dead(c, 0, 1);
  RETURN true;
END $$;

-- Ends a message, as a dead letter if there is a reason. Returns the next occurrence, if it adds one.
CREATE FUNCTION tickwheel.finish(
  c tickwheel.client, message bigint, at bigint, why text, last_error bytea
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  m tickwheel.messages;
  new_rank bigint;
  successor bigint;
BEGIN
  DELETE FROM tickwheel.messages WHERE id = message RETURNING * INTO m;
  IF why IS NOT NULL THEN
    new_rank := tickwheel.count_dead(c, 1, 0);
    INSERT INTO tickwheel.dead_letters
      (id, rank, died, due, attempts, time_to_live, slot, reason, queue, key, headers, error, payload)
    VALUES (m.id, new_rank, at, m.due, m.attempts, m.time_to_live, m.slot, why, m.queue, m.key,
            m.headers, coalesce(last_error, m.error), m.payload);
    PERFORM tickwheel.trim_dead(c), pg_notify(tickwheel.channel(c.queue), '- 0 -');
  END IF;
  IF m.schedule IS NOT NULL AND m.remaining IS DISTINCT FROM 0 THEN
    INSERT INTO tickwheel.messages
      (id, due, time_to_live, slot, remaining, ended, start, queue, key, schedule, headers, payload)
    VALUES (nextval('tickwheel.ids'), at, m.time_to_live, m.slot, m.remaining - 1, at, m.start,
            m.queue, m.key, m.schedule, m.headers, m.payload)
    RETURNING id INTO successor;
  END IF;
  RETURN successor;
END $$;

-- Applies an effect, which happens `at` and may name a time, to a locked message. Returns as `finish`.
CREATE FUNCTION tickwheel.apply(
  c tickwheel.client, message bigint, effect text, at bigint, new_time bigint,
  why text, last_error bytea
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  CASE effect
  WHEN 'end' THEN
    RETURN tickwheel.finish(c, message, at, why, last_error);
  WHEN 'remove' THEN
    DELETE FROM tickwheel.messages WHERE id = message;
  WHEN 'return', 'refund' THEN
    UPDATE tickwheel.messages
    SET due = coalesce(new_time, due), expires = int8larger(expires, at),
        error = coalesce(last_error, error), attempts = attempts - (effect = 'refund')::integer,
        lease_end = NULL, receipt = NULL, lapse = NULL, written = DEFAULT
    WHERE id = message;
  WHEN 'move' THEN
    UPDATE tickwheel.messages
    SET due = new_time, expires = tickwheel.capped(new_time + time_to_live),
        slot = CASE WHEN ended IS NULL THEN slot ELSE new_time END,
        start = CASE WHEN ended IS NULL THEN start END, ended = NULL, written = DEFAULT
    WHERE id = message;
  WHEN 'hold' THEN
    UPDATE tickwheel.messages
    SET lease_end = greatest(lease_end, new_time), error = coalesce(last_error, error),
        written = DEFAULT
    WHERE id = message;
  END CASE;
  RETURN NULL;
END $$;

-- Lets a message's lease lapse, and then the message expire, if their times have come.
CREATE FUNCTION tickwheel.bring_up_to_date(c tickwheel.client, message bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  m record;
  lapsed bytea := convert_to(c.lease_lapsed, 'UTF8');
BEGIN
  SELECT lease_end, lapse, expires INTO m FROM tickwheel.messages WHERE id = message FOR UPDATE;
  IF m.lease_end > c.now THEN
    RETURN;
  ELSIF m.lapse IS NOT NULL THEN
    PERFORM tickwheel.apply(
      c, message, 'return', m.lease_end, tickwheel.capped(m.lease_end + m.lapse), NULL, lapsed);
  ELSIF m.lease_end IS NOT NULL THEN
    PERFORM tickwheel.finish(c, message, m.lease_end, 'out of attempts', lapsed);
    RETURN;
  END IF;
  IF m.expires <= c.now THEN
    PERFORM tickwheel.finish(c, message, greatest(m.expires, m.lease_end), 'expired', NULL);
  END IF;
END $$;

-- The id of a live message, which is named by its id or its key, once it is up to date.
CREATE FUNCTION tickwheel.find(c tickwheel.client, message bigint, its_key bytea, locks boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  changes_at bigint;
BEGIN
  LOOP
    IF its_key IS NOT NULL THEN
      SELECT id INTO message FROM tickwheel.messages
      WHERE queue = c.queue AND key = its_key AND holds_key;
      EXIT WHEN NOT FOUND;
    END IF;
    IF locks THEN
      SELECT coalesce(lease_end, expires) INTO changes_at
      FROM tickwheel.messages WHERE id = message AND queue = c.queue FOR UPDATE;
    ELSE
      SELECT coalesce(lease_end, expires) INTO changes_at
      FROM tickwheel.messages WHERE id = message AND queue = c.queue;
    END IF;
    IF NOT FOUND THEN
      -- A key may have passed to another message meanwhile.
      EXIT WHEN its_key IS NULL;
    ELSIF changes_at <= c.now THEN
      PERFORM tickwheel.bring_up_to_date(c, message);
    ELSE
      RETURN message;
    END IF;
  END LOOP;
  RETURN NULL;
END $$;

-- Carries out an order if it applies. Answers with the message's standing, as a letter of
-- `STANDINGS` in `server.rs`, and with the next occurrence.
CREATE FUNCTION tickwheel.act(c tickwheel.client, s tickwheel.step)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
  message bigint := tickwheel.find(c, s.id, s.key, true);
  standing text;
  successor bigint;
BEGIN
  SELECT CASE WHEN receipt = s.receipt THEN 'H' WHEN receipt IS NOT NULL THEN 'F'
              WHEN ended IS NULL THEN 'W' ELSE 'U' END
  INTO standing FROM tickwheel.messages WHERE id = message;
  IF strpos(s.applies_to, standing) > 0 THEN
    successor := tickwheel.apply(c, message, s.effect, c.now,
                                 coalesce(s.at, tickwheel.after(c.clock, s.delay)), s.reason, s.error);
  END IF;
  RETURN ARRAY[ascii(standing), successor, NULL];
END $$;

-- Acknowledges many messages in one statement. Those in a series or with a lost lease go through `act`.
-- Answers as that does, for each.
CREATE FUNCTION tickwheel.ack(c tickwheel.client, s tickwheel.step)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
  ids bigint[] := s.ids[s.first:s.last];
  receipts bigint[] := s.receipts[s.first:s.last];
  was_held CONSTANT bigint[] := ARRAY[ascii('H'), NULL, NULL];
  removed bigint[];
  answer bigint[];
BEGIN
  WITH gone AS (
    DELETE FROM tickwheel.messages
    WHERE id = ANY (ids) AND receipt = receipts[array_position(ids, id)] AND schedule IS NULL
      AND coalesce(lease_end, 0) > c.now
    RETURNING id
  )
  SELECT ARRAY(TABLE gone) INTO removed;
  IF cardinality(removed) = cardinality(ids) THEN
    RETURN ARRAY(SELECT unnest(was_held) FROM generate_series(1, cardinality(ids)));
  END IF;
  FOR n IN 1..cardinality(ids) LOOP
    s.id := ids[n];
    s.receipt := receipts[n];
    -- If an id comes twice, the statement above has dealt with the first at most.
    IF s.id = ANY (removed) AND n = array_position(ids, s.id) THEN
      answer := answer || was_held;
    ELSE
      answer := answer || tickwheel.act(c, s);
    END IF;
  END LOOP;
  RETURN answer;
END $$;
-- Finding what is due without reading dead rows. `tickwheel.bookmark` explains the floors.

-- Lowers the floors to all that has been written since they were last lowered.
CREATE FUNCTION tickwheel.lower_floors(c tickwheel.client, INOUT b tickwheel.bookmark)
LANGUAGE plpgsql AS $$
DECLARE
  -- After so many writes it is quicker to start from the head.
  most CONSTANT integer := 10000;
  own bigint := pg_current_xact_id_if_assigned()::text;
  seen record;
BEGIN
  -- One statement, so that the snapshot is the one in which the rows are read.
  SELECT count(*) AS writes, min(id) AS id, min(lease_end) AS lease_end,
         min(due) FILTER (WHERE lease_end IS NULL) AS due,
         min(expires) FILTER (WHERE lease_end IS NULL) AS expires,
         pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS next_xid,
         ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint) AS pending
  INTO seen FROM (
    SELECT m.* FROM (
      -- A transaction that is still open may have written any number of rows, and none can be seen yet.
      SELECT xid, xid FROM unnest(array_remove(b.pending, own) || own) xid
      WHERE xid = own OR pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot())
      UNION ALL SELECT b.next_xid, pg_snapshot_xmax(pg_current_snapshot())::text::bigint - 1
    ) span(low, high), LATERAL (
      SELECT id, due, expires, lease_end FROM tickwheel.messages
      WHERE queue = c.queue AND written BETWEEN low AND high OFFSET 0
    ) m LIMIT most
  ) fresh;
  IF b.next_xid IS NULL OR seen.writes = most THEN
    b.waiting := '{0,0}';
    b.leased := '{0,0}';
    b.expiring := '{0,0}';
  ELSE
    -- Where nothing was seen, the array holds a NULL. That sorts last, so the floor stays.
    b.waiting := least(b.waiting, ARRAY[seen.due, seen.id]);
    b.leased := least(b.leased, ARRAY[seen.lease_end, seen.id]);
    b.expiring := least(b.expiring, ARRAY[seen.expires, seen.id]);
  END IF;
  b.next_xid := seen.next_xid;
  -- This transaction may write more, so it is pending too. Its own snapshot does not list it.
  b.pending := CASE WHEN own < seen.next_xid THEN seen.pending || own ELSE seen.pending END;
  b.lowered_at := c.now;
END $$;

-- Raises each floor to the first live message, but looks no further ahead than anybody sleeps.
CREATE FUNCTION tickwheel.raise_floors(c tickwheel.client, INOUT b tickwheel.bookmark)
LANGUAGE plpgsql AS $$
DECLARE
  horizon bigint := c.now + tickwheel.recheck();
  head record;
BEGIN
  SELECT
    (SELECT ARRAY[due, id] FROM tickwheel.messages
     WHERE queue = c.queue AND lease_end IS NULL AND due < horizon
       AND (due, id) >= (b.waiting[1], b.waiting[2])
     ORDER BY due, id LIMIT 1) AS waiting,
    (SELECT ARRAY[lease_end, id] FROM tickwheel.messages
     WHERE queue = c.queue AND (lease_end, id) >= (b.leased[1], b.leased[2]) AND lease_end < horizon
     ORDER BY lease_end, id LIMIT 1) AS leased,
    (SELECT ARRAY[expires, id] FROM tickwheel.messages
     WHERE queue = c.queue AND lease_end IS NULL AND expires < horizon
       AND (expires, id) >= (b.expiring[1], b.expiring[2])
     ORDER BY expires, id LIMIT 1) AS expiring
  INTO head;
  b.waiting := coalesce(head.waiting, greatest(b.waiting, ARRAY[horizon, 0]));
  b.leased := coalesce(head.leased, greatest(b.leased, ARRAY[horizon, 0]));
  b.expiring := coalesce(head.expiring, greatest(b.expiring, ARRAY[horizon, 0]));
END $$;

-- Writes up to `slice` lapses and expiries, in order of time, and leaves the floors lowered.
CREATE FUNCTION tickwheel.catch_up(c tickwheel.client, INOUT b tickwheel.bookmark, slice integer)
LANGUAGE plpgsql AS $$
DECLARE
  m record;
  bytes bigint := 0;
BEGIN
  b := tickwheel.lower_floors(c, b);
  b.overdue := 0;
  IF least(b.leased[1], b.expiring[1]) > c.now THEN
    RETURN;
  END IF;
  FOR m IN
    SELECT * FROM (
      SELECT lease_end AS at, id, octet_length(payload) AS size FROM tickwheel.messages
      WHERE queue = c.queue AND (lease_end, id) >= (b.leased[1], b.leased[2]) AND lease_end <= c.now
      ORDER BY lease_end, id LIMIT slice FOR UPDATE SKIP LOCKED) lapsed
    UNION ALL SELECT * FROM (
      SELECT expires, id, octet_length(payload) FROM tickwheel.messages
      WHERE queue = c.queue AND lease_end IS NULL AND expires <= c.now
        AND (expires, id) >= (b.expiring[1], b.expiring[2])
      ORDER BY expires, id LIMIT slice FOR UPDATE SKIP LOCKED) expired
    ORDER BY at, id LIMIT slice
  LOOP
    PERFORM tickwheel.bring_up_to_date(c, m.id);
    bytes := bytes + m.size;
    b.overdue := CASE WHEN bytes < c.max_bytes THEN b.overdue + 1 ELSE slice END;
    EXIT WHEN b.overdue = slice;
  END LOOP;
  b := tickwheel.raise_floors(c, tickwheel.lower_floors(c, b));
END $$;

-- When to look again, given the first time that the caller cares for. If that has come, another
-- transaction has the message locked, and its rollback would notify nobody.
CREATE FUNCTION tickwheel.next_look(now bigint, first bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT CASE WHEN first <= now THEN now + 100 ELSE least(first, now + tickwheel.recheck()) END';

-- Answers with when to look again, the number of messages that it has leased, their ids, and those of
-- the unplanned occurrences that it has put off.
CREATE FUNCTION tickwheel.claim(
  c tickwheel.client, INOUT b tickwheel.bookmark, most integer, OUT answer bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  m record;
  until bigint := tickwheel.after(c.clock, c.lease);
  ids bigint[] := '{}';
  ctids tid[] := '{}';
  unplanned bigint[] := '{}';
  bytes bigint := 0;
  passed_over integer := 0;
  next bigint;
BEGIN
  b := tickwheel.catch_up(c, b, c.slice);
  IF (SELECT paused FROM tickwheel.queues WHERE queue = c.queue) THEN
    answer := ARRAY[c.now + tickwheel.recheck(), 0];
    RETURN;
  END IF;
  IF b.waiting[1] <= c.now THEN
    FOR m IN
      SELECT ctid, id, ended, expires, octet_length(payload) AS size FROM tickwheel.messages
      WHERE queue = c.queue AND lease_end IS NULL AND due <= c.now
        AND (due, id) >= (b.waiting[1], b.waiting[2])
      ORDER BY due, id LIMIT most FOR UPDATE SKIP LOCKED
    LOOP
      bytes := bytes + m.size;
      IF m.ended IS NOT NULL THEN
        PERFORM tickwheel.apply(
          c, m.id, 'return', c.now, tickwheel.after(c.clock, c.time_to_plan), NULL, NULL);
        unplanned := unplanned || m.id;
        passed_over := passed_over + 1;
      ELSIF m.expires <= c.now THEN
        PERFORM tickwheel.bring_up_to_date(c, m.id);
        passed_over := passed_over + 1;
      ELSE
        ids := ids || m.id;
        ctids := ctids || m.ctid;
      END IF;
      EXIT WHEN bytes >= c.max_bytes OR passed_over = c.slice;
    END LOOP;
  END IF;
  IF ids <> '{}' THEN
    UPDATE tickwheel.messages
    SET attempts = attempts + 1, lease_end = until, receipt = c.receipt, written = DEFAULT,
        lapse = CASE WHEN attempts + 1 < c.attempts
                THEN ceil(c.waits[least(attempts + 1, cardinality(c.waits))]
                          * (1 - c.jitter * random())) END
    WHERE ctid = ANY (ctids);
    b.leased := least(b.leased, ARRAY[until, 0]);
  END IF;

  b := tickwheel.raise_floors(c, b);
  next := least(b.waiting[1], b.leased[1]);
  IF passed_over > 0 OR b.overdue = c.slice
     OR next <= c.now AND (cardinality(ids) = most OR bytes >= c.max_bytes) THEN
    -- This step has left work undone.
    next := c.now;
  ELSIF next > c.now THEN
    next := tickwheel.next_look(c.now, next);
  ELSE
    -- The first message is locked. One behind it may fall due before the next look at that.
    next := tickwheel.next_look(c.now, next);
    next := least(next, (
      SELECT due FROM tickwheel.messages
      WHERE queue = c.queue AND lease_end IS NULL AND due > c.now AND due < next
      ORDER BY due LIMIT 1));
  END IF;
  answer := ARRAY[next, cardinality(ids)] || ids || unplanned;
END $$;
-- Letting messages in, as `rules/admit.rs` says.

-- Whether there is surely room for the message with this id. Each id since the last count may have
-- gone to a message of this queue.
CREATE FUNCTION tickwheel.has_room(c tickwheel.client, b tickwheel.bookmark, id bigint)
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS 'SELECT c.max_len IS NULL OR coalesce(b.live + id - b.counted_at <= c.max_len, false)';

-- Counts the live messages, before the one with `next_id` is added.
CREATE FUNCTION tickwheel.recount(c tickwheel.client, INOUT b tickwheel.bookmark, next_id bigint)
LANGUAGE plpgsql AS $$
BEGIN
  b := tickwheel.raise_floors(c, tickwheel.lower_floors(c, b));
  SELECT count(*), min(id) FILTER (WHERE schedule IS NULL) INTO b.live, b.oldest FROM (
    SELECT id, schedule FROM tickwheel.messages
    WHERE queue = c.queue AND lease_end IS NULL AND due >= b.waiting[1]
    UNION ALL
    SELECT id, schedule FROM tickwheel.messages WHERE queue = c.queue AND lease_end >= b.leased[1]
  ) live;
  b.counted_at := next_id - 1;
  b.is_full := b.live >= c.max_len;
END $$;

-- Adds one message if it is admitted. The verdict is NULL, a letter of `s.clashes` with the key's
-- holder as `other`, 'x' if there is no room, or 'e' if the caller must now evict `other`.
CREATE FUNCTION tickwheel.admit(
  c tickwheel.client, INOUT b tickwheel.bookmark, s tickwheel.step, d tickwheel.draft, new_id bigint,
  OUT verdict text, OUT other bigint
) LANGUAGE plpgsql AS $$
BEGIN
  IF NOT tickwheel.has_room(c, b, new_id) THEN
    b := tickwheel.catch_up(c, b, c.slice);
    b.is_full := b.is_full AND b.overdue = 0;
  END IF;
  LOOP
    verdict := NULL;
    -- A holder that can only refuse the newcomer is not changed, and needs no lock.
    other := CASE WHEN d.key IS NOT NULL THEN tickwheel.find(c, NULL, d.key, s.clashes <> 'dddddd') END;
    IF other IS NOT NULL THEN
      SELECT substr(s.clashes,
                    CASE WHEN schedule IS NULL THEN 1 WHEN schedule = s.schedule THEN 3 ELSE 5 END
                    + (lease_end IS NOT NULL)::integer, 1)
      INTO verdict FROM tickwheel.messages WHERE id = other;
      CONTINUE WHEN NOT FOUND;
      CASE verdict
      WHEN 'r' THEN
        DELETE FROM tickwheel.messages WHERE id = other;
      WHEN 'p' THEN
        UPDATE tickwheel.messages SET payload = d.payload WHERE id = other;
      WHEN 's' THEN
        UPDATE tickwheel.messages
        SET payload = d.payload, schedule = s.schedule, remaining = s.times, start = d.due
        WHERE id = other;
      ELSE
      END CASE;
      EXIT WHEN verdict <> 'r';
    ELSIF NOT tickwheel.has_room(c, b, new_id) THEN
      IF b.is_full IS NOT TRUE THEN
        b := tickwheel.recount(c, b, new_id);
      END IF;
      -- A lapse frees no room, and expired messages may wait behind many. Nothing is evicted in their place.
      IF b.is_full AND b.overdue >= c.slice THEN
        b := tickwheel.recount(c, tickwheel.catch_up(c, b, c.max_batch), new_id);
      END IF;
      IF b.is_full THEN
        IF c.evicts AND b.overdue < c.max_batch THEN
          SELECT id INTO other FROM tickwheel.messages
          WHERE id >= b.oldest AND queue = c.queue AND lease_end IS NULL AND schedule IS NULL
          ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED;
        END IF;
        verdict := CASE WHEN other IS NULL THEN 'x' ELSE 'e' END;
        EXIT WHEN other IS NULL;
      END IF;
    END IF;

    INSERT INTO tickwheel.messages
      (id, due, time_to_live, expires, slot, remaining, queue, key, schedule, headers, payload)
    VALUES (new_id, d.due, d.time_to_live, tickwheel.capped(d.due + d.time_to_live),
            CASE WHEN s.schedule IS NULL THEN d.slot ELSE d.due END, s.times - 1,
            c.queue, d.key, s.schedule, d.headers, d.payload)
    ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key DO NOTHING;
    -- If nothing was inserted, another transaction has just taken the key. Look at the new holder.
    EXIT WHEN FOUND;
  END LOOP;
END $$;

-- Answers with a verdict, the new id and the other message, for each draft.
CREATE FUNCTION tickwheel.insert(
  c tickwheel.client, INOUT b tickwheel.bookmark, s tickwheel.step, drafts tickwheel.draft[],
  OUT answer bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  count integer := cardinality(drafts);
  ids bigint[];
  has_keys boolean := false;
  added bigint[];
  admission record;
BEGIN
  FOR n IN 1..count LOOP
    ids[n] := nextval('tickwheel.ids');
    has_keys := has_keys OR (drafts[n]).key IS NOT NULL;
  END LOOP;
  -- A sender looks for overdue messages once a second, and for as long as it finds any.
  IF coalesce(c.now NOT BETWEEN b.lowered_at AND b.lowered_at + 999 OR b.overdue > 0, true) THEN
    b := tickwheel.catch_up(c, b, c.slice_per_insert * count);
  END IF;
  b.is_full := false;
  IF NOT tickwheel.has_room(c, b, ids[count]) THEN
    b := tickwheel.recount(c, b, ids[1]);
  END IF;

  -- One statement adds all plain sends that have nothing in their way.
  IF s.clashes <> 'dddddd' OR c.careful OR NOT tickwheel.has_room(c, b, ids[count]) THEN
    added := '{}';
  ELSIF has_keys THEN
    WITH new AS (
      INSERT INTO tickwheel.messages (id, due, time_to_live, expires, queue, key, headers, payload)
      SELECT ids[d.ordinality], d.due, d.time_to_live, tickwheel.capped(d.due + d.time_to_live),
             c.queue, d.key, d.headers, d.payload
      FROM unnest(drafts) WITH ORDINALITY d
      ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key DO NOTHING
      RETURNING id
    )
    SELECT ARRAY(TABLE new) INTO added;
  ELSE
    -- ON CONFLICT would write each row to the log twice.
    INSERT INTO tickwheel.messages (id, due, time_to_live, expires, queue, headers, payload)
    SELECT ids[d.ordinality], d.due, d.time_to_live, tickwheel.capped(d.due + d.time_to_live),
           c.queue, d.headers, d.payload
    FROM unnest(drafts) WITH ORDINALITY d;
    added := ids;
  END IF;

  answer := array_fill(NULL::bigint, ARRAY[3 * count]);
  FOR n IN 1..count LOOP
    answer[3 * n - 1] := ids[n];
    CONTINUE WHEN cardinality(added) = count OR ids[n] = ANY (added);
    admission := tickwheel.admit(c, b, s, drafts[n], ids[n]);
    b := admission.b;
    IF admission.verdict = 'e' THEN
      PERFORM tickwheel.finish(c, admission.other, c.now, 'over length', NULL);
    ELSE
      answer[3 * n - 2] := ascii(admission.verdict);
      answer[3 * n] := admission.other;
    END IF;
  END LOOP;
END $$;

-- Answers as `insert` does, but with no id if there is no such letter.
CREATE FUNCTION tickwheel.resend(
  c tickwheel.client, INOUT b tickwheel.bookmark, s tickwheel.step, OUT answer bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  d tickwheel.draft;
  new_id bigint;
  admission record;
BEGIN
  PERFORM tickwheel.find(c, s.id, NULL, false);
  SELECT c.now, time_to_live, slot, CASE WHEN slot IS NULL THEN key END, headers, payload
  INTO d FROM tickwheel.dead_letters WHERE id = s.id AND queue = c.queue FOR UPDATE;
  IF NOT FOUND THEN
    answer := '{NULL,NULL,NULL}';
    RETURN;
  END IF;
  new_id := nextval('tickwheel.ids');
  b.is_full := false;
  admission := tickwheel.admit(c, b, s, d, new_id);
  b := admission.b;
  IF admission.verdict IS NOT NULL AND admission.verdict <> 'e' THEN
    answer := ARRAY[ascii(admission.verdict), new_id, admission.other];
    RETURN;
  END IF;
  -- The letter leaves first, or the eviction could drop it as the oldest.
  PERFORM tickwheel.remove_dead(c, s.id);
  IF admission.verdict = 'e' THEN
    PERFORM tickwheel.finish(c, admission.other, c.now, 'over length', NULL);
  END IF;
  answer := ARRAY[NULL, new_id, NULL];
END $$;
-- Reading, counting and purging. A STABLE function reads all from one snapshot.

-- Live messages, in no order. With a receipt, only those that are leased under it.
CREATE FUNCTION tickwheel.read(ids bigint[], its_receipt bigint, now bigint, more boolean)
RETURNS SETOF tickwheel.reply LANGUAGE sql STABLE AS $$
  SELECT NULL::bigint[], NULL::text, id, due, attempts, lease_end, slot, remaining, ended, start,
         time_to_live, NULL::bigint, NULL::bigint, NULL::text, key, schedule, headers, error, payload, more
  FROM tickwheel.messages
  WHERE id = ANY (ids) AND (its_receipt IS NULL OR receipt = its_receipt AND lease_end > now)
$$;

-- One page of a pile, in no order.
CREATE FUNCTION tickwheel.list(c tickwheel.client, b tickwheel.bookmark, s tickwheel.step, bytes bigint)
RETURNS SETOF tickwheel.reply LANGUAGE plpgsql STABLE AS $$
DECLARE
  after bigint[] := greatest(s.place, CASE s.pile
    WHEN 'waiting' THEN ARRAY[b.waiting[1], b.waiting[2] - 1]
    WHEN 'leased' THEN ARRAY[b.leased[1], b.leased[2] - 1] END);
  m record;
  ids bigint[] := '{}';
  more boolean := false;
BEGIN
  FOR m IN
    (SELECT id, octet_length(payload) AS size FROM tickwheel.messages
     WHERE s.pile = 'waiting' AND queue = c.queue AND lease_end IS NULL
       AND (due, id) > (after[1], after[2]) AND due <= tickwheel.never()
     ORDER BY due, id LIMIT s.most + 1)
    UNION ALL
    (SELECT id, octet_length(payload) FROM tickwheel.messages
     WHERE s.pile = 'leased' AND queue = c.queue
       AND (lease_end, id) > (after[1], after[2]) AND lease_end IS NOT NULL
     ORDER BY lease_end, id LIMIT s.most + 1)
    UNION ALL
    (SELECT id, octet_length(payload) FROM tickwheel.messages
     WHERE s.pile = 'series' AND queue = c.queue AND schedule IS NOT NULL
       AND after[1] = 0 AND id > after[2]
     ORDER BY id LIMIT s.most + 1)
    UNION ALL
    (SELECT id, octet_length(payload) FROM tickwheel.dead_letters
     WHERE s.pile = 'dead' AND queue = c.queue AND rank > after[1]
     ORDER BY rank LIMIT s.most + 1)
  LOOP
    more := cardinality(ids) = s.most OR bytes <= 0;
    EXIT WHEN more;
    ids := ids || m.id;
    bytes := bytes - m.size;
  END LOOP;
  IF s.pile = 'dead' THEN
    RETURN QUERY
    SELECT NULL::bigint[], NULL::text, id, due, attempts, NULL::bigint,
           slot, NULL::bigint, NULL::bigint, NULL::bigint, time_to_live, rank, died, reason,
           key, NULL::bytea, headers, error, payload, more
    FROM tickwheel.dead_letters WHERE id = ANY (ids);
  ELSE
    RETURN QUERY SELECT * FROM tickwheel.read(ids, NULL, NULL, more);
  END IF;
END $$;

-- Counts up to `s.most` waiting messages after `s.place`. Answers with how many of those are delayed
-- and ready, the first due time, and the place to go on from if there may be more; then with the leased
-- messages, the dead and the dropped letters, and whether the queue is paused.
CREATE FUNCTION tickwheel.count(c tickwheel.client, b tickwheel.bookmark, s tickwheel.step)
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
DECLARE
  after bigint[] := greatest(s.place, ARRAY[b.waiting[1], b.waiting[2] - 1]);
BEGIN
  RETURN (
    SELECT ARRAY[count(*) FILTER (WHERE due > c.now), count(*) FILTER (WHERE due <= c.now), min(due)]
           || CASE WHEN count(*) = s.most THEN max(ARRAY[due, id]) ELSE '{NULL,NULL}' END
    FROM (SELECT due, id FROM tickwheel.messages
          WHERE queue = c.queue AND lease_end IS NULL
            AND (due, id) > (after[1], after[2]) AND due <= tickwheel.never()
          ORDER BY due, id LIMIT s.most) slice
  ) || ARRAY[
    (SELECT count(*) FROM tickwheel.messages WHERE queue = c.queue AND lease_end >= b.leased[1]),
    (SELECT letters FROM tickwheel.graveyard(c.queue)),
    (SELECT dropped FROM tickwheel.graveyard(c.queue)),
    (SELECT paused::integer FROM tickwheel.queues WHERE queue = c.queue)
  ];
END $$;

-- Answers with how many it has removed, and with the `Mark` to go on from if there may be more.
CREATE FUNCTION tickwheel.purge(c tickwheel.client, s tickwheel.step)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
  removed bigint;
  place bigint[];
BEGIN
  IF s.pile = 'dead' THEN
    s.newest := coalesce(s.newest, (SELECT last_rank FROM tickwheel.graveyard(c.queue)));
    WITH gone AS (
      DELETE FROM tickwheel.dead_letters WHERE id = ANY (ARRAY(
        SELECT id FROM tickwheel.dead_letters
        WHERE queue = c.queue AND rank > s.place[1] AND rank <= s.newest
        ORDER BY rank LIMIT c.max_batch FOR UPDATE))
      RETURNING rank
    )
    SELECT count(*), ARRAY[max(rank), 0] INTO removed, place FROM gone;
    PERFORM tickwheel.count_dead(c, 0, removed) WHERE removed > 0;
  ELSE
    s.newest := coalesce(s.newest, nextval('tickwheel.ids'));
    WITH gone AS (
      DELETE FROM tickwheel.messages WHERE id = ANY (ARRAY(
        SELECT id FROM tickwheel.messages
        WHERE queue = c.queue AND lease_end IS NULL AND (due, id) > (s.place[1], s.place[2])
          AND due <= tickwheel.never() AND id <= s.newest
        ORDER BY due, id LIMIT c.max_batch FOR UPDATE SKIP LOCKED))
      RETURNING due, id
    )
    SELECT count(*), max(ARRAY[due, id]) INTO removed, place FROM gone;
  END IF;
  RETURN CASE WHEN removed = c.max_batch THEN ARRAY[removed, s.newest] || place
              ELSE ARRAY[removed] END;
END $$;
-- The library's one entry.

-- Makes the queue known, unless the client is a guest. Returns whether it exists.
CREATE FUNCTION tickwheel.open(c tickwheel.client, creates boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF NOT creates AND c.queue NOT IN (SELECT tickwheel.queue_names()) THEN
    RETURN false;
  END IF;
  IF creates OR c.max_dead IS NOT NULL THEN
    INSERT INTO tickwheel.queues AS q (queue, max_dead) VALUES (c.queue, c.max_dead)
    ON CONFLICT (queue) DO UPDATE SET max_dead = coalesce(c.max_dead, q.max_dead);
    DELETE FROM tickwheel.memos
    WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM tickwheel.memos WHERE keep_until < c.now FOR UPDATE SKIP LOCKED));
  END IF;
  RETURN true;
END $$;

-- Makes the changes of one step. A NULL answer means that there is more to catch up on first, and that
-- the client must ask again.
CREATE FUNCTION tickwheel.take_step(
  c tickwheel.client, INOUT b tickwheel.bookmark, s tickwheel.step, drafts tickwheel.draft[],
  OUT answer bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  result record;
  caught_up boolean := true;
BEGIN
  IF s.kind IN ('list', 'count') OR s.kind = 'purge' AND s.newest IS NULL THEN
    b := tickwheel.raise_floors(c, tickwheel.catch_up(c, b, c.slice));
    caught_up := tickwheel.trim_dead(c) AND b.overdue < c.slice;
    IF NOT caught_up AND (s.kind, s.pile) IS DISTINCT FROM ('list', 'dead') THEN
      RETURN;
    END IF;
  END IF;

  IF s.kind IN ('insert', 'claim', 'resend') THEN
    IF s.kind = 'insert' THEN
      result := tickwheel.insert(c, b, s, drafts[s.first:s.last]);
    ELSIF s.kind = 'claim' THEN
      result := tickwheel.claim(c, b, s.most);
    ELSE
      result := tickwheel.resend(c, b, s);
    END IF;
    b := result.b;
    answer := result.answer;
    RETURN;
  END IF;

  CASE s.kind
  WHEN 'ack' THEN
    answer := tickwheel.ack(c, s);
  WHEN 'act' THEN
    answer := tickwheel.act(c, s);
  WHEN 'get' THEN
    answer := ARRAY[tickwheel.find(c, s.id, s.key, false)];
  WHEN 'list' THEN
    answer := ARRAY[tickwheel.next_look(c.now, least(b.leased[1], b.expiring[1])),
                    caught_up::integer];
  WHEN 'count' THEN
    answer := tickwheel.count(c, b, s);
  WHEN 'purge' THEN
    answer := tickwheel.purge(c, s);
  WHEN 'remove_dead' THEN
    PERFORM tickwheel.find(c, s.id, NULL, false);
    answer := ARRAY[tickwheel.remove_dead(c, s.id)::integer];
  WHEN 'pause' THEN
    INSERT INTO tickwheel.queues (queue, paused) VALUES (c.queue, s.paused)
    ON CONFLICT (queue) DO UPDATE SET paused = s.paused;
    PERFORM pg_notify(tickwheel.channel(c.queue), '0 - -') WHERE NOT s.paused;
    answer := '{}';
  WHEN 'open' THEN
    answer := ARRAY[tickwheel.open(c, s.creates)::integer];
  END CASE;
END $$;

-- The same, message by message. One whose row or key is locked is answered with -1.
CREATE FUNCTION tickwheel.take_step_carefully(
  c tickwheel.client, INOUT b tickwheel.bookmark, s tickwheel.step, drafts tickwheel.draft[],
  OUT answer bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
  result record;
BEGIN
  FOR n IN coalesce(s.first, 1)..coalesce(s.last, 1) LOOP
    s.first := n;
    s.last := n;
    BEGIN
      result := tickwheel.take_step(c, b, s, drafts);
      b := result.b;
      answer := answer || result.answer;
    EXCEPTION WHEN lock_not_available THEN
      answer := answer || '{-1,NULL,NULL}'::bigint[];
    END;
  END LOOP;
END $$;

-- Takes a client's steps in one transaction. Returns the messages and the answer of each; and last the
-- clock, the news, whether there is a memo, and the bookmark.
--
-- Repeats. A client numbers its runs, and sends one again if the reply is lost. The memo holds the
-- answers, so a repeat changes nothing.
--
-- Locks. The runs on a queue go side by side, and fail rather than wait long for a row or a key. The
-- client then sends the run again as `careful`. That one runs alone, so it cannot deadlock, and any
-- lock that it meets is held by a caller's transaction: it refuses those messages, and serves the
-- others. A run that must keep to `max_len` is `alone` too.
CREATE FUNCTION tickwheel.run(
  client text, steps text, bookmark text,
  times bigint[], delays bigint[], times_to_live bigint[],
  keys bytea[], headers bytea[], payloads bytea[]
) RETURNS SETOF tickwheel.reply LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan SET lock_timeout = 0
AS $$
DECLARE
  c tickwheel.client := jsonb_populate_record(NULL::tickwheel.client, client::jsonb);
  b tickwheel.bookmark := bookmark::tickwheel.bookmark;
  gate bigint := hashtextextended(tickwheel.channel(c.queue), 0);
  s tickwheel.step;
  drafts tickwheel.draft[];
  memo record;
  answers text[] := '{}';
  answer bigint[];
  result record;
  reply tickwheel.reply;
  blank CONSTANT tickwheel.reply := NULL;
  bytes bigint := c.max_bytes;
  n integer := 0;
  writes boolean;
BEGIN
  IF NOT tickwheel.serves(c.version) THEN
    RAISE 'the schema has version %, and the client knows %', tickwheel.version(), c.version
    USING ERRCODE = 'TW001';
  END IF;
  IF c.careful THEN
    -- A table that is locked, as by REINDEX or a migration, is no reason to refuse a message.
    PERFORM set_config('lock_timeout', c.patience::text, true);
    LOCK tickwheel.messages, tickwheel.dead_letters, tickwheel.graveyards, tickwheel.queues,
         tickwheel.memos IN ROW EXCLUSIVE MODE;
  END IF;
  PERFORM set_config('lock_timeout', c.patience::text, true), pg_advisory_xact_lock(c.id),
          CASE WHEN c.alone OR c.careful THEN pg_advisory_xact_lock(gate)
               ELSE pg_advisory_xact_lock_shared(gate) END,
          set_config('lock_timeout', CASE WHEN c.careful THEN '2ms' ELSE '25ms' END, true);
  c.clock := tickwheel.clock();
  c.now := c.clock / 1000;

  SELECT m.serial, m.answers INTO memo FROM tickwheel.memos m
  WHERE m.client = c.id AND m.serial >= c.serial LIMIT 1;
  IF memo.serial > c.serial THEN
    RAISE 'a later run has overtaken this one';
  ELSIF memo.serial IS NULL AND payloads <> '{}' THEN
    drafts := ARRAY(
      SELECT (coalesce(d.at, tickwheel.after(c.clock, d.delay)), d.time_to_live, NULL,
              d.key, d.headers, d.payload)::tickwheel.draft
      FROM unnest(times, delays, times_to_live, keys, headers, payloads)
        d(at, delay, time_to_live, key, headers, payload));
  END IF;

  FOR s IN SELECT * FROM jsonb_populate_recordset(NULL::tickwheel.step, steps::jsonb) LOOP
    n := n + 1;
    IF memo.serial IS NOT NULL THEN
      answer := memo.answers[n];
    ELSE
      IF c.careful THEN
        result := tickwheel.take_step_carefully(c, b, s, drafts);
      ELSE
        result := tickwheel.take_step(c, b, s, drafts);
      END IF;
      b := result.b;
      answer := result.answer;
      answers[n] := answer;
    END IF;

    IF s.kind = 'claim' AND answer[2] > 0 THEN
      -- After a lost reply, a lease may have lapsed since, and even be somebody else's.
      RETURN QUERY SELECT * FROM tickwheel.read(answer[3:2 + answer[2]], c.receipt, c.now, false);
    ELSIF s.kind IN ('get', 'list') AND answer[1] >= 0 THEN
      -- A read that does not fit this reply, or is part of a repeat, is asked again.
      IF bytes <= 0 OR memo.serial IS NOT NULL THEN
        answer := NULL;
      ELSE
        FOR reply IN
          SELECT * FROM tickwheel.read(answer, NULL, NULL, false) WHERE s.kind = 'get'
          UNION ALL SELECT * FROM tickwheel.list(c, b, s, bytes) WHERE s.kind = 'list'
        LOOP
          bytes := bytes - octet_length(reply.payload);
          RETURN NEXT reply;
        END LOOP;
      END IF;
    END IF;
    reply := blank;
    reply.answer := answer;
    RETURN NEXT reply;
  END LOOP;

  -- If the client has yet to send COMMIT and is cut off, its locks must not stop the others for long.
  PERFORM set_config('lock_timeout', c.patience::text, true),
          set_config('idle_in_transaction_session_timeout', c.patience::text, true);
  writes := pg_current_xact_id_if_assigned() IS NOT NULL;
  IF writes THEN
    WITH earlier AS (DELETE FROM tickwheel.memos m WHERE m.client = c.id AND m.serial >= c.last_memo)
    INSERT INTO tickwheel.memos VALUES (c.id, c.serial, c.now + c.memo_life, answers);
  END IF;
  reply := blank;
  -- A repeat cannot tell what the first try wrote, so it has all who wait look again.
  reply.answer := c.clock || CASE WHEN memo.serial IS NULL THEN tickwheel.announce(c) ELSE '{0,0}' END
                  || writes::integer::bigint;
  reply.bookmark := b;
  RETURN NEXT reply;
END $$;
-- The functions for a caller's own transaction. That can stay open for long, so they lock nothing but
-- the one message: no row of a queue, and no dead letter.

CREATE FUNCTION tickwheel.checked(what text, value bytea, least_bytes integer, most_bytes integer)
RETURNS bytea LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  IF value IS NULL THEN
    RAISE '% is NULL', what USING ERRCODE = 'null_value_not_allowed';
  ELSIF octet_length(value) NOT BETWEEN least_bytes AND most_bytes THEN
    RAISE '% has % to % bytes, not %', what, least_bytes, most_bytes, octet_length(value)
    USING ERRCODE = 'invalid_parameter_value';
  END IF;
  RETURN value;
END $$;

CREATE FUNCTION tickwheel.micros(span interval) RETURNS bigint LANGUAGE sql IMMUTABLE STRICT
AS 'SELECT (least(greatest(extract(epoch FROM span), 0), 253402300800) * 1000000)::bigint';

-- Whether a message's life is over, though no client has written that yet. A series lives on.
CREATE FUNCTION tickwheel.is_over(m tickwheel.messages, now bigint)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT (m.schedule IS NULL OR m.remaining IS NOT DISTINCT FROM 0) AND coalesce(
    CASE WHEN m.lease_end IS NULL THEN m.expires <= now
         ELSE m.lease_end <= now AND (m.lapse IS NULL OR m.expires <= now) END, false)
$$;

-- Sends a message when the transaction commits. Returns its id, or NULL if the key is taken.
CREATE FUNCTION tickwheel.send(
  queue text, payload bytea, delay interval DEFAULT '0', key text DEFAULT NULL,
  time_to_live interval DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
  clock bigint := tickwheel.clock();
  new tickwheel.messages;
BEGIN
  IF delay IS NULL THEN
    RAISE 'the delay is NULL' USING ERRCODE = 'null_value_not_allowed';
  END IF;
  new.queue := tickwheel.checked('a queue''s name', convert_to(queue, 'UTF8'), 1, 255);
  new.payload := tickwheel.checked('a payload', payload, 0, 16777216);
  IF key IS NOT NULL THEN
    new.key := tickwheel.checked('a key', convert_to(key, 'UTF8'), 1, 1024);
  END IF;
  new.due := tickwheel.after(clock, tickwheel.micros(delay));
  new.time_to_live := tickwheel.after(0, tickwheel.micros(time_to_live));
  new.expires := tickwheel.capped(new.due + new.time_to_live);
  new.id := nextval('tickwheel.ids');
  new.written := tickwheel.xid();
  new.attempts := 0;
  new.holds_key := true;
  new.from_sql := true;
  LOOP
    IF new.key IS NULL OR current_setting('transaction_isolation') = 'read committed' THEN
      INSERT INTO tickwheel.messages SELECT new.*
      ON CONFLICT (queue, key) WHERE key IS NOT NULL AND holds_key DO NOTHING;
      IF FOUND THEN
        RETURN new.id;
      END IF;
    ELSE
      -- Here ON CONFLICT would abort the transaction for a holder that is newer than its snapshot.
      BEGIN
        INSERT INTO tickwheel.messages SELECT new.*;
        RETURN new.id;
      EXCEPTION WHEN unique_violation THEN
      END;
    END IF;
    -- The key is taken. A holder whose life is over gives it up, and the insert is tried again.
    UPDATE tickwheel.messages m SET holds_key = false
    WHERE queue = new.queue AND key = new.key AND holds_key AND tickwheel.is_over(m, clock / 1000);
    -- A client may have buried the holder just now, which frees the key as well.
    EXIT WHEN NOT FOUND AND (current_setting('transaction_isolation') <> 'read committed'
      OR EXISTS (SELECT FROM tickwheel.messages
                 WHERE queue = new.queue AND key = new.key AND holds_key));
  END LOOP;
  RETURN NULL;
END $$;

-- Removes the waiting message with this key, and its series, when the transaction commits. Returns
-- 'done', 'in flight' or 'unknown'.
CREATE FUNCTION tickwheel.cancel_key(queue text, key text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
  its_queue bytea := tickwheel.checked('a queue''s name', convert_to(queue, 'UTF8'), 1, 255);
  its_key bytea := convert_to(key, 'UTF8');
  now bigint := tickwheel.clock() / 1000;
  holder record;
BEGIN
  LOOP
    SELECT id, lease_end, tickwheel.is_over(m, now) AS is_over INTO holder
    FROM tickwheel.messages m WHERE queue = its_queue AND key = its_key AND holds_key;
    IF NOT FOUND OR holder.is_over THEN
      RETURN 'unknown';
    ELSIF holder.lease_end > now THEN
      RETURN 'in flight';
    END IF;
    BEGIN
      DELETE FROM tickwheel.messages WHERE id = holder.id AND coalesce(lease_end, 0) <= now;
      IF FOUND THEN
        RETURN 'done';
      END IF;
      -- A consumer came first, and the DELETE has locked its message all the same. Undo that, or the
      -- acknowledgement would have to wait for this transaction.
      RAISE no_data_found;
    EXCEPTION WHEN no_data_found THEN
    END;
  END LOOP;
END $$;
