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
