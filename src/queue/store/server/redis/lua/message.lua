-- How messages are stored, and how the client is given them.

-- A client of layout 1 drops the text that it does not know. So `receipt` and `lapse` are text, and
-- do not outlive their lease when such a client takes the next.
local TEXT_DETAILS = { key = true, error = true, reason = true, receipt = true, lapse = true, headers = true, schedule = true }

local function unpack_table(packed)
  if packed then
    local readable, value = pcall(cmsgpack.unpack, packed)
    if readable and type(value) == 'table' then
      return value
    end
  end
  return {}
end

-- A plain message that has never been delivered has no details. A damaged field is left out, or it
-- would fail every step that meets the message.
local function unpack_details(packed)
  local details = unpack_table(packed)
  for name, value in pairs(details) do
    if type(value) ~= (TEXT_DETAILS[name] and 'string' or 'number') then
      details[name] = nil
    end
  end
  return details
end

local function expiry(due, ttl)
  return ttl and due + ttl < NEVER and due + ttl or nil
end

local function stop_waiting(...)
  leave(WAITING, ...)
  if first_times[EXPIRING] ~= NEVER then
    leave(EXPIRING, ...)
  end
  call('ZREM', BY_AGE, ...)
end

-- Makes a new message findable by its key and as a series.
local function enrol(id, details)
  if details.key then
    call('HSET', KEYED, details.key, id)
  end
  if details.schedule then
    call('ZADD', SERIES, id, id)
  end
end

local function erase(...)
  call('HDEL', PAYLOADS, ...)
  call('HDEL', DETAILS, ...)
end

-- A message as the client reads it. Most have no notes.
local function record(id, due, lease_end, details, payload)
  payload = payload or call('HGET', PAYLOADS, id) or ''
  bytes_left = bytes_left - #payload
  local d = details
  local notes = (d.key or d.error or d.headers or d.slot or d.schedule) and {
    d.key or false, d.error or false, d.headers or false, d.slot or false,
    d.schedule or false, d.left or false, d.ended or false, d.start or false, d.ttl or false,
  }
  return { id, due or d.due or 0, d.attempts or 0, payload, lease_end or false, notes or false }
end
