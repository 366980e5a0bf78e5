-- The client's ladder, whose text is a number of attempts, a jitter and the waits.

local next_number, attempts, jitter, waits
local jitter_phase = micros % 997 / 997

-- What the lapse of a lease on this attempt does: 'dead', or a wait.
local function lapse_for(attempt)
  if not waits then
    next_number = string.gmatch(ladder_text, '%S+')
    attempts, jitter, waits = tonumber(next_number()), tonumber(next_number()), {}
  end
  attempt = max(attempt, 1)
  if attempt >= attempts then
    return 'dead'
  end
  -- Most claims need only the first wait, so the text is read no further than it must be.
  while next_number and #waits < attempt do
    local wait = next_number()
    waits[#waits + 1], next_number = wait, wait and next_number
  end
  local wait = waits[min(attempt, #waits)]
  if jitter == 0 then
    return wait
  end
  -- Steps of the golden ratio spread evenly, and need no seed.
  jitter_phase = (jitter_phase + 0.6180339887) % 1
  return digits(ceil(wait * (1 - jitter * jitter_phase)))
end
