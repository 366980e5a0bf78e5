-- Keeping one message. A live one is a table of its `id`, its `details`, and `due` if it waits or
-- `lease_end` if it is leased.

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

local function load_details(id)
  return unpack_details(call('HGET', DETAILS, id))
end

local function save_details(id, details)
  call('HSET', DETAILS, id, cmsgpack.pack(details))
end

-- A live message, or nothing.
local function load(id)
  local due = tonumber(call('ZSCORE', WAITING, id))
  local lease_end = not due and tonumber(call('ZSCORE', LEASED, id)) or nil
  if due or lease_end then
    return { id = id, details = load_details(id), due = due, lease_end = lease_end }
  end
end

local function expiry(due, ttl)
  return ttl and due + ttl < NEVER and due + ttl or nil
end

local function start_waiting(message, due)
  local id, details = message.id, message.details
  message.due, message.lease_end, details.receipt, details.lapse = due, nil, nil, nil
  join(WAITING, due, digits(due), id)
  if details.expires then
    join(EXPIRING, details.expires, digits(details.expires), id)
  end
  if keeps_ages and not details.schedule then
    call('ZADD', BY_AGE, 0, id)
  end
  save_details(id, details)
end

local function stop_waiting(...)
  leave(WAITING, ...)
  if first_times[EXPIRING] ~= NEVER then
    leave(EXPIRING, ...)
  end
  call('ZREM', BY_AGE, ...)
end

-- Takes a live message out of the sets that say where it stands.
local function lift(message)
  if message.due then
    message.details.due = message.due
    stop_waiting(message.id)
  else
    leave(LEASED, message.id)
  end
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

local function strike_off(id, details)
  if details.key then
    call('HDEL', KEYED, details.key)
  end
  if details.schedule then
    call('ZREM', SERIES, id)
  end
end

local function erase(...)
  call('HDEL', PAYLOADS, ...)
  call('HDEL', DETAILS, ...)
end

-- Adds a message that takes over the payload of another.
local function add_copy(id, payload, details, due)
  if payload then
    call('HSET', PAYLOADS, id, payload)
  end
  enrol(id, details)
  start_waiting({ id = id, details = details }, due)
end

-- A message as the client reads it. Most have no notes.
local function record(id, due, lease_end, details, payload)
  payload = payload or call('HGET', PAYLOADS, id) or ''
  bytes_left = bytes_left - #payload
  local d = details
  local notes = (d.key or d.error or d.headers or d.slot or d.schedule) and {
    d.key or false, d.error or false, d.headers or false, d.slot or false,
    d.schedule or false, d.left or false, d.ended or false, d.start or false,
  }
  return { id, due or d.due or 0, d.attempts or 0, payload, lease_end or false, notes or false }
end
