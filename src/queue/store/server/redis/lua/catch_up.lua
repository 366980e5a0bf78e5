-- Lease ends and expiries that have come to pass.

local function overdue(set, most)
  if (first_times[set] or now) > now then
    return {}
  end
  return call('ZRANGEBYSCORE', set, '-inf', digits(now), 'WITHSCORES', 'LIMIT', '0', most)
end

-- Does up to `slice` of what has come to pass, in order of time. Returns whether that was all.
local function catch_up(slice)
  if first_alarm() > now then
    return true
  end
  local one = one_message()
  local lapsed, expired, l, e = overdue(LEASED, slice), overdue(EXPIRING, slice), 1, 1
  for _ = 1, slice do
    local lease_end, expires = tonumber(lapsed[l + 1]), tonumber(expired[e + 1])
    if lease_end and (not expires or lease_end <= expires) then
      local id = lapsed[l]
      local message = { id = id, details = one.load_details(id), set = LEASED, lease_end = lease_end }
      -- A lease that this client may not judge stays, and the later ones wait behind it to keep the order.
      l = (one.bring_up_to_date(message) or {}).lease_end and #lapsed + 1 or l + 2
    elseif expires then
      local message = one.load(expired[e])
      if message and message.due then
        message.details.expires = expires
        one.bring_up_to_date(message)
      else
        quit(EXPIRING, expired[e])
      end
      e = e + 2
    else
      return true
    end
  end
  return false
end

-- A run does one slice for the whole queue, however many of its steps ask.
local caught_up

local function is_caught_up()
  if caught_up ~= false then
    caught_up = catch_up(SLICE)
    caught_up = trim_dead(SLICE) and caught_up
  end
  return caught_up
end
