-- The functions of one release. `install.sql` replaces `private` and its dot by a prefix of that
-- release's own. Of the migrations they use the tables, all of version 2, and `clock`, `never`,
-- `channel` and `queue_names`. Times are milliseconds since the Unix epoch, on the server's clock.
--
-- First what they pass to each other. `request.rs` writes a client and its steps as JSON.

-- A process's settings, and one run of its steps.
CREATE TYPE private.client AS (
  version integer,
  id bigint,
  queue bytea,
  lease bigint, -- In microseconds.
  attempts bigint, jitter float8, waits bigint[], -- The `Ladder` of `rules.rs`.
  max_len bigint, evicts boolean,
  max_dead bigint, usual_max_dead bigint,
  memo_life bigint,
  -- Constants of the library.
  slice integer, slice_per_insert integer, max_batch integer, max_bytes bigint,
  time_to_plan bigint, lease_lapsed text,

  serial bigint,
  last_memo bigint, -- The serial of the last memo that the client knows of.
  receipt bigint, -- For the leases of this run. It changes with `last_memo`.
  patience bigint, -- How long the client waits for this try.
  bounded boolean, careful boolean, shares boolean, -- See `locks.sql`.
  probe boolean, -- Whether to notify in any case, as a test of the client's listener.

  -- What the run fills in. `unheard` is whether the client has missed the answer to an earlier one.
  clock bigint, now bigint, alone boolean, unheard boolean
);

CREATE TYPE private.step AS (
  kind text,
  -- The messages that it is about: one, or a range of the run's drafts or of `ids`, which all differ and for acts rise.
  id bigint, key bytea, first integer, last integer, ids bigint[],
  -- The `FlatRule` of `rules.rs`. Its time is `at`, or `delay` microseconds from now.
  receipt bigint, applies_to text[], effect text, at bigint, delay bigint, reason text, error bytea,
  -- The same for each of `ids`.
  receipts bigint[], ats bigint[], delays bigint[],
  -- What a taken key does, by the kind of its holder, and whether that is always to refuse the newcomer.
  -- Then the series that a draft starts.
  clashes jsonb, only_refuses boolean, schedule bytea, times bigint,
  -- A listing, a purge or a count goes on after `place`, which is a rank and an id.
  pile text, most integer, place bigint[], newest bigint,
  paused boolean, creates boolean, span bigint, leases boolean
);

-- A message on its way in. No function looks into `extras`, which the tables call `headers`.
CREATE TYPE private.draft AS (
  due bigint, time_to_live bigint, slot bigint, remaining bigint, ended bigint, start bigint,
  key bytea, schedule bytea, extras bytea, payload bytea
);

-- A row that `private.run` returns. With an id it is a message. Without one it ends a step, and holds
-- that step's `answer`.
CREATE TYPE private.reply AS (
  answer text[], bookmark text,
  id bigint, due bigint, attempts bigint, lease_end bigint,
  slot bigint, remaining bigint, ended bigint, start bigint, time_to_live bigint,
  rank bigint, died bigint, reason text,
  key bytea, schedule bytea, extras bytea, error bytea, payload bytea,
  more boolean
);

-- What a client has learnt of its queue, and hands back unread with its next run.
--
-- The head of each index fills with dead rows, which no vacuum may remove while any session holds an
-- older snapshot. So a scan starts at a floor: a time and an id, before which nothing is live. That
-- holds for the writes of all transactions below `next_xid`, but for the `pending` ones.
-- `private.lower_floors` reads what the others have written since, so a late commit is never missed.
CREATE TYPE private.bookmark AS (
  -- It holds only for the server that started at this time. Another may have lost commits.
  era bigint,
  waiting bigint[], leased bigint[], expiring bigint[],
  next_xid bigint, pending bigint[], lowered_at bigint,
  -- How many messages the last catching up found overdue.
  overdue integer,
  -- For `max_len`: the live messages when the last id was `counted_at`, a floor for the ids that could
  -- be evicted, and whether the queue is known to be full in this step.
  live bigint, counted_at bigint, oldest bigint, is_full boolean
);

-- Then the rules that are one expression each, which the planner inlines.

-- A time no later than `never`. NULL stays NULL, which is why this is `int8smaller` and not `least`.
-- `int8larger` stands for `greatest` elsewhere for the same reason.
CREATE FUNCTION private.capped(millis bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT int8smaller(millis, tickwheel.never())';

-- The time after a delay, rounded up. With no delay it is rounded down, and so has come.
CREATE FUNCTION private.after(clock bigint, micros bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT private.capped((clock + micros + CASE micros WHEN 0 THEN 0 ELSE 999 END) / 1000)';

CREATE FUNCTION private.earlier(millis bigint, span bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT CASE WHEN millis < tickwheel.never() THEN greatest(millis - span, 0) ELSE millis END';

CREATE FUNCTION private.expiry(due bigint, time_to_live bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT private.capped(due + time_to_live)';

-- `coalesce` keeps the planner from the index of leases.
CREATE FUNCTION private.is_held(receipt bigint, lease_end bigint, given bigint, now bigint)
RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT receipt = given AND coalesce(lease_end, 0) > now';

CREATE FUNCTION private.standing(receipt bigint, lease_end bigint, ended bigint, given bigint, now bigint)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN private.is_held(receipt, lease_end, given, now) THEN 'held'
              WHEN receipt IS NOT NULL THEN 'in_flight' WHEN ended IS NULL THEN 'waiting' ELSE 'unplanned' END
$$;

-- Whether this statement has taken more than so many milliseconds.
CREATE FUNCTION private.has_taken(millis bigint) RETURNS boolean LANGUAGE sql
AS $$ SELECT clock_timestamp() > statement_timestamp() + millis * interval '1ms' $$;

-- Where an id stands among `ids`, which rise, if it is one of them. This is a binary search.
CREATE FUNCTION private.place(id bigint, ids bigint[]) RETURNS integer LANGUAGE sql IMMUTABLE
AS 'SELECT width_bucket(id, ids)';

CREATE FUNCTION private.has_successor(schedule bytea, remaining bigint) RETURNS boolean LANGUAGE sql IMMUTABLE
AS 'SELECT schedule IS NOT NULL AND remaining IS DISTINCT FROM 0';

-- Each draft with its id and its expiry. An occurrence has none until it is planned.
CREATE FUNCTION private.numbered(drafts private.draft[], ids bigint[]) RETURNS TABLE (
  due bigint, time_to_live bigint, slot bigint, remaining bigint, ended bigint, start bigint,
  key bytea, schedule bytea, extras bytea, payload bytea, id bigint, expires bigint
) LANGUAGE sql IMMUTABLE AS $$
  SELECT d.due, d.time_to_live, d.slot, d.remaining, d.ended, d.start, d.key, d.schedule, d.extras, d.payload,
         ids[d.ordinality], CASE WHEN d.ended IS NULL THEN private.expiry(d.due, d.time_to_live) END
  FROM unnest(drafts) WITH ORDINALITY d
$$;
