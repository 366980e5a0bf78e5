-- What the steps do to one message.
--
-- A server that is out of memory refuses a script's first write if that adds data, and none after it.
-- So all that moves a message removes it first, which lets consumers drain a full server.

-- A message that has never been delivered, and has no key or time to live, has no details.
local function unpack_details(packed)
  if packed then
    local readable, details = pcall(cmsgpack.unpack, packed)
    if readable and type(details) == 'table' then
      return details
    end
  end
  return {}
end

local TEXT_DETAILS = { key = true, error = true, reason = true }

-- A damaged field is left out, or it would fail every step that meets the message.
local function load_details(id)
  local details = unpack_details(call('HGET', DETAILS, id))
  for name, value in pairs(details) do
    if type(value) ~= (TEXT_DETAILS[name] and 'string' or 'number') then
      details[name] = nil
    end
  end
  return details
end

local function save_details(id, details)
  call('HSET', DETAILS, id, cmsgpack.pack(details))
end

local function expiry(due, ttl)
  return ttl and due + ttl < NEVER and due + ttl or nil
end

-- A message as the client reads it.
local function record(id, due, details, payload)
  payload = payload or call('HGET', PAYLOADS, id) or ''
  return { id, due or 0, details.attempts or 0, details.key or false, details.error or false, payload }
end

-- The id of the message that two arguments name, and its due time if it waits or else whether it is
-- leased.
local function find(at)
  local id = ARGV[at + 1]
  if ARGV[at] == 'key' then
    id = call('HGET', KEYED, id)
  end
  local due = id and tonumber(call('ZSCORE', WAITING, id))
  return id, due, id and not due and call('ZSCORE', LEASED, id)
end

local function start_waiting(id, due, details)
  note_due(due)
  call('ZADD', WAITING, digits(due), id)
  if details.expires then
    note_may_die(details.expires)
    call('ZADD', EXPIRING, digits(details.expires), id)
  end
  if evicts then
    call('ZADD', BY_AGE, 0, id)
  end
  save_details(id, details)
end

local function stop_waiting(...)
  call('ZREM', WAITING, ...)
  call('ZREM', EXPIRING, ...)
  call('ZREM', BY_AGE, ...)
end

local function free_key(details)
  if details.key then
    call('HDEL', KEYED, details.key)
  end
end

local function erase(...)
  call('HDEL', PAYLOADS, ...)
  call('HDEL', DETAILS, ...)
end

local function remove_waiting(id)
  stop_waiting(id)
  free_key(load_details(id))
  erase(id)
end

-- Makes a dead letter of a message that neither waits nor is leased any more.
local function bury(id, details, reason, time)
  free_key(details)
  details.reason, details.died = reason, time
  save_details(id, details)
  -- Like ids, the numbers start from the clock, so a watch misses none after the server loses data.
  local number = digits(max((tonumber(call('HGET', META, 'last_dead')) or 0) + 1, micros))
  call('HSET', META, 'last_dead', number)
  call('ZADD', DEAD, number, id)
  note_death()
  -- Two at most, so that a bound that has been lowered is reached in bounded steps.
  for _ = 1, min(call('ZCARD', DEAD) - max_dead, 2) do
    erase(call('ZPOPMIN', DEAD)[1])
    call('HINCRBY', META, 'dead_dropped', 1)
  end
end

local function bury_waiting(id, reason, time)
  local details = load_details(id)
  details.due = tonumber(call('ZSCORE', WAITING, id))
  stop_waiting(id)
  bury(id, details, reason, time)
end

-- Makes a message wait again after a lease that ended at `time`.
local function return_to_waiting(id, details, due, time)
  details.expires = details.expires and max(details.expires, time)
  start_waiting(id, due, details)
end
