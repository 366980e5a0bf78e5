-- What the steps of a run share.

-- A step has `change`, `read` or both, and each is given the index of its first argument in ARGV.
-- What `change` returns is kept, so that it never runs twice; `read` makes the reply from that.
local steps = {}

-- Each run makes all the functions anew, which is much of its cost. So it skips those of the steps
-- that it does not ask for.
local asked = {}
do
  local at = FIRST_STEP
  while ARGV[at] do
    asked[ARGV[at]], at = true, at + 2 + ARGV[at + 1]
  end
end

-- For the same reason, each of these makes its table of functions when it is first called. The last two
-- are there only if the run `may_use_format_4`.
local one_message, gates, history

-- What those have asked to be called after each step, to write what they have put off.
local after_each_step = {}

-- The reply of a step that must be asked again.
local BEHIND = 'behind'

-- The bytes of payloads that the run's replies may still take.
local bytes_left = MAX_STEP_BYTES
