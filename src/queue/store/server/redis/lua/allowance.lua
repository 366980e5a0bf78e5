-- When a limit lets another message through, as in `rules/gate.rs`. A limit is text: the three numbers of
-- its `Allowance`, and then what the client wants back.
local make_allowances = may_use_format_4 and function()
  local allowances = { [false] = { at_once = math.huge, burst = math.huge, gap = 0 } }

  local function allowance_of(limit)
    local allowance = allowances[limit or false]
    if not allowance then
      local at_once, burst, gap = string.match(limit, '(%d+) (%d+) (%d+)')
      allowance = gap and { at_once = tonumber(at_once), burst = tonumber(burst), gap = tonumber(gap) } or allowances[false]
      allowances[limit] = allowance
    end
    return allowance
  end

  -- A gate and the book each have a `pace`, and how much is `used`.
  local function rested_at(allowance, paced)
    return allowance.gap == 0 and 0 or min(paced.pace + allowance.gap, NEVER)
  end

  local function opens_at(allowance, leases, paced)
    return leases >= allowance.at_once and NEVER or paced.used >= allowance.burst and rested_at(allowance, paced) or 0
  end

  local now_rounded_up = ceil(micros / 1000)

  local function note_delivery(allowance, paced)
    paced.pace, paced.used = now_rounded_up, (now >= rested_at(allowance, paced) and 0 or paced.used) + 1
  end

  return allowance_of, rested_at, opens_at, note_delivery
end
