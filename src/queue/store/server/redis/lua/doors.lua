-- The one way in for a live message, and the one way out. One command for many messages is several times
-- as fast as one for each.

local function expiry(due, ttl)
  return ttl and due + ttl < NEVER and due + ttl or nil
end

local function stop_waiting(...)
  quit(WAITING, ...)
  if first_times[EXPIRING] ~= NEVER then
    quit(EXPIRING, ...)
  end
  call('ZREM', BY_AGE, ...)
end

-- The arguments of the commands that `flush` will send, while `dues` is not nil.
local dues, payloads, packed, expiries, size, first_due, first_expiry

-- Adds a message, which is all there after the next `flush`.
local function enter(id, payload, details, due)
  if not dues then
    dues, payloads, packed, expiries, size, first_due, first_expiry = {}, {}, {}, {}, 0, NEVER, NEVER
  end
  dues[size + 1], dues[size + 2] = format('%d', due), id
  payloads[size + 1], payloads[size + 2] = id, payload
  size = size + 2
  if due < first_due then
    first_due = due
  end
  if keeps_ages and not details.schedule then
    call('ZADD', BY_AGE, 0, id)
  end
  if details == PLAIN then
    return
  end
  -- An occurrence does not expire until it is planned.
  details.expires = not details.ended and expiry(due, details.ttl) or nil
  packed[#packed + 1] = id
  packed[#packed + 1] = cmsgpack.pack(details)
  if details.expires then
    expiries[#expiries + 1] = digits(details.expires)
    expiries[#expiries + 1] = id
    first_expiry = min(first_expiry, details.expires)
  end
  if details.key then
    call('HSET', KEYED, details.key, id)
  end
  if details.schedule then
    call('ZADD', SERIES, id, id)
  end
end

-- A copy of a damaged message has no payload. It must enter alone.
local function flush()
  if dues then
    if payloads[2] then
      call('HSET', PAYLOADS, unpack(payloads, 1, size))
    end
    join(WAITING, first_due, unpack(dues, 1, size))
    if #packed > 0 then
      call('HSET', DETAILS, unpack(packed))
    end
    if #expiries > 0 then
      join(EXPIRING, first_expiry, unpack(expiries))
    end
    dues = nil
  end
end

-- Takes messages out of `set`, and frees their keys. Those that are to be buried keep their contents.
local function leave(set, ids, all_details, are_buried)
  if #ids == 0 then
    return
  elseif set == WAITING then
    stop_waiting(unpack(ids))
  else
    quit(LEASED, unpack(ids))
  end
  local keys = {}
  for n, details in ipairs(all_details) do
    keys[#keys + 1] = type(details.key) == 'string' and details.key or nil
    if details.schedule then
      call('ZREM', SERIES, ids[n])
    end
  end
  if #keys > 0 then
    call('HDEL', KEYED, unpack(keys))
  end
  if not are_buried then
    erase(unpack(ids))
  end
end
