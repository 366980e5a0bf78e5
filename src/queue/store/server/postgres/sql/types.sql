-- The functions of one release. `install.sql` replaces `private` and its dot by a prefix of that
-- release's own. Of the migrations they use the tables, all of version 2, and `clock`, `never`,
-- `channel` and `queue_names`. Times are milliseconds since the Unix epoch, on the server's clock.
--
-- First what they pass to each other. `request.rs` writes a client as JSON, and `json.rs` its steps.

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
  process bytea,
  -- Constants of the library.
  slice integer, slice_per_insert integer, max_batch integer, max_bytes bigint,
  time_to_plan bigint, lease_lapsed text, max_failures integer, usual_max_history bigint, absence bigint,

  serial bigint,
  last_memo bigint, -- The serial of the last memo that the client knows of.
  receipt bigint, -- For the leases of this run. It changes with `last_memo`.
  patience bigint, -- How long the client waits for this try.
  bounded boolean, meets_gates boolean, careful boolean, shares boolean, -- See `locks.sql`.
  probe boolean, -- Whether to notify in any case, as a test of the client's listener.

  -- What the run fills in. `unheard` is whether the client has missed the answer to an earlier one.
  clock bigint, now bigint, alone boolean, unheard boolean,
  -- True in a caller's own transaction. See `visit.sql`.
  by_caller boolean
);

-- What an event does: the effect and the reason of `FlatRule`, the last error that it leaves, how a history
-- keeps the message that it ends, and what it adds to the message's story.
CREATE TYPE private.rule AS (effect text, reason text, error bytea, ending text, fails boolean, puts_off boolean);

CREATE TYPE private.step AS (
  kind text,
  -- The messages that it is about: one, or a range of the run's drafts or of `ids`, which all differ and for acts rise.
  id bigint, key bytea, first integer, last integer, ids bigint[],
  -- An event. Its time is `at`, or `delay` microseconds from now.
  receipt bigint, applies_to text[], rule private.rule, at bigint, delay bigint,
  -- The same for each of `ids`.
  receipts bigint[], ats bigint[], delays bigint[],
  -- For the acknowledgement of an occurrence: how long after its slot the next one is. See `foresight.rs`.
  gaps bigint[],
  -- What a taken key does, by the kind of its holder, and whether that is always to refuse the newcomer.
  -- Then the series that a draft starts.
  clashes jsonb, only_refuses boolean, schedule bytea, times bigint,
  -- Whether any of an insert's drafts has a key, and any a group or a chain.
  has_keys boolean, has_ties boolean,
  -- A listing, a purge or a count goes on after `place`, which is a rank and an id.
  pile text, most integer, place bigint[], newest bigint,
  paused boolean, creates boolean, span bigint, leases boolean,
  -- A limit is for the 'queue', all 'groups' or the 'group' with a name. Groups are listed after a name.
  scope text, name bytea, allowance tickwheel.allowance,
  max_history bigint, concurrency bigint,
  -- For each message of an import: the number of its `draft`, further fields of that, and its `reason` and `died`.
  pasts jsonb, expected bytea, memento bytea
);

-- A message on its way in. No function looks into `extras`, which the tables call `headers`.
CREATE TYPE private.draft AS (
  due bigint, time_to_live bigint, slot bigint, remaining bigint, ended bigint, start bigint,
  key bytea, schedule bytea, extras bytea, payload bytea, sent bigint, group_name bytea, chain bytea,
  -- Only one that is resent or imported has a past. An heir takes its key when its caller commits.
  resent_from bigint, first_due bigint, attempts bigint, error bytea, failures tickwheel.failure[],
  has_turn boolean, is_heir boolean, expires bigint
);

-- A row that `private.run` returns. With an id it is a message. Without one it ends a step, and holds
-- that step's `answer`. A finished message has its end in `died` and `reason`.
CREATE TYPE private.reply AS (
  answer text[], bookmark text,
  id bigint, due bigint, attempts bigint, lease_end bigint,
  slot bigint, remaining bigint, ended bigint, start bigint, time_to_live bigint,
  rank bigint, died bigint, reason text,
  key bytea, schedule bytea, extras bytea, error bytea, payload bytea,
  sent bigint, first_due bigint, resent_from bigint, group_name bytea, chain bytea,
  -- In the array's binary form, because a client that knows only the built-in types needs no look-up.
  failures bytea,
  expires bigint, more boolean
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
  -- The client's own last transaction, to whose writes they have been lowered as well.
  seen_xid bigint,
  -- How many messages the last catching up found overdue.
  overdue integer,
  -- For `max_len`: the live messages when the last id was `counted_at`, a floor for the ids that could
  -- be evicted, and whether the queue is known to be full in this step.
  live bigint, counted_at bigint, oldest bigint, is_full boolean,
  -- When the history was last found to be within its bounds, the last rank that was dropped from it, and
  -- whether it still has too many.
  trimmed_at bigint, trimmed_rank bigint, is_overfull boolean
);

-- Then the rules that are one expression each, which the planner inlines.

-- A time no later than `never`. NULL stays NULL, which is why this is `int8smaller` and not `least`.
-- `int8larger` stands for `greatest` elsewhere for the same reason.
CREATE FUNCTION private.capped(millis bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT int8smaller(millis, tickwheel.never())';

-- The time after a delay, rounded up. With no delay it is rounded down, and so has come.
CREATE FUNCTION private.after(clock bigint, micros bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
AS 'SELECT private.capped((clock + micros + CASE micros WHEN 0 THEN 0 ELSE 999 END) / 1000)';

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

-- When a message has died, or will if nobody acts on it first.
CREATE FUNCTION private.dies_at(m tickwheel.messages) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN m.lease_end IS NULL THEN m.expires WHEN m.lapse IS NULL THEN m.lease_end
              ELSE int8larger(m.expires, m.lease_end) END
$$;

CREATE FUNCTION private.new_draft(
  due bigint, time_to_live bigint, key bytea, extras bytea, payload bytea, sent bigint, group_name bytea, chain bytea
) RETURNS private.draft LANGUAGE sql IMMUTABLE AS $$
  SELECT (due, time_to_live, NULL, NULL, NULL, NULL, key, NULL, extras, payload, sent, group_name, chain,
          NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::private.draft
$$;

-- The unplanned occurrence that follows one which has ended `at`.
CREATE FUNCTION private.successor(m tickwheel.messages, at bigint) RETURNS private.draft LANGUAGE sql IMMUTABLE AS $$
  SELECT (at, m.time_to_live, m.slot, m.remaining - 1, at, m.start, m.key, m.schedule, m.headers, m.payload,
          at, m.group_name, m.chain, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::private.draft
$$;

-- The rules of the events that the server itself brings about.
CREATE FUNCTION private.only(effect text) RETURNS private.rule LANGUAGE sql IMMUTABLE
AS 'SELECT (effect, NULL, NULL, NULL, false, false)::private.rule';

CREATE FUNCTION private.removal(ending text) RETURNS private.rule LANGUAGE sql IMMUTABLE
AS $$ SELECT ('remove', NULL, NULL, ending, false, false)::private.rule $$;

CREATE FUNCTION private.death(reason text) RETURNS private.rule LANGUAGE sql IMMUTABLE
AS $$ SELECT ('end', reason, NULL, NULL, false, false)::private.rule $$;

-- The latest `most` of the failures, with a new one.
CREATE FUNCTION private.with_failure(failures tickwheel.failure[], failure tickwheel.failure, most integer)
RETURNS tickwheel.failure[] LANGUAGE sql IMMUTABLE
AS 'SELECT array_append(failures[cardinality(failures) + 2 - most:], failure)';
