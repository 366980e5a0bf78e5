-- The one way in for a live message, and the one way out. One command for many messages is several times
-- as fast as one for each.

local function expiry(due, ttl)
  return ttl and due + ttl < NEVER and due + ttl or nil
end

-- `set` is one of the `waiting_sets`.
local function stop_waiting(set, ...)
  quit(set, ...)
  if first_times[EXPIRING] ~= NEVER then
    quit(EXPIRING, ...)
  end
  -- A client of format 1 keeps this set without saying so.
  call('ZREM', BY_AGE, ...)
end

local function add_pair(list, a, b)
  local size = #list
  list[size + 1], list[size + 2] = a, b
end

-- Sends a command for a list that may be empty, or longer than `unpack` can take.
local function call_for_all(command, key, list)
  for first = 1, #list, 4 * MAX_BATCH do
    call(command, key, unpack(list, first, min(first + 4 * MAX_BATCH - 1, #list)))
  end
end

-- The arguments of the commands that `flush` will send, if there are any.
local entering

local function flush()
  local all = entering
  if all then
    entering = nil
    call_for_all('HSET', PAYLOADS, all.payloads)
    join(WAITING, all.first_due, unpack(all.dues))
    add_to_total('total_sent', #all.dues / 2)
    if all.ages then
      call_for_all('ZADD', BY_AGE, all.ages)
    end
    if all.details then
      call_for_all('HSET', DETAILS, all.details)
      call_for_all('HSET', KEYED, all.keys)
      call_for_all('ZADD', SERIES, all.series)
      if #all.expiries > 0 then
        join(EXPIRING, all.first_expiry, unpack(all.expiries))
      end
    end
  end
end

-- Adds a message, which is all there after the next `flush`. A copy of a damaged one has no payload.
-- Only one from another store says when it `expires`. Returns its id.
local function enter(number, payload, details, due, sent, expires)
  local id, all = format('%d', number), entering
  if not all then
    all = { dues = {}, payloads = {}, first_due = NEVER, ages = keeps_ages and {}, due = false, score = false }
    entering = all
  end
  if due ~= all.due then
    all.due, all.score, all.first_due = due, format('%d', due), min(due, all.first_due)
  end
  local dues, payloads = all.dues, all.payloads
  local size = #dues
  dues[size + 1], dues[size + 2] = all.score, id
  if payload then
    size = #payloads
    payloads[size + 1], payloads[size + 2] = id, payload
  end
  if keeps_ages and not details.schedule then
    add_pair(all.ages, '0', id)
  end
  if number <= sent * 1000 or number > sent * 1000 + 1000 then
    details = details == PLAIN and {} or details
    details.sent = sent
  elseif details == PLAIN then
    return id
  end

  if not all.details then
    all.details, all.keys, all.has_key, all.series, all.expiries, all.first_expiry = {}, {}, {}, {}, {}, NEVER
  end
  -- An occurrence does not expire until it is planned.
  expires = details.ttl and not details.ended and (expires or expiry(due, details.ttl))
  if expires then
    details.expires, all.first_expiry = expires, min(all.first_expiry, expires)
    add_pair(all.expiries, digits(expires), id)
  end
  if details.key then
    add_pair(all.keys, details.key, id)
    all.has_key[details.key] = true
  end
  if details.schedule then
    add_pair(all.series, id, id)
  end
  if details.group or details.chain then
    use_format('4')
    gates().retie(id, details, nil, nil, WAITING, due)
  elseif details.schedule or details.headers then
    use_format('3')
  end
  add_pair(all.details, id, cmsgpack.pack(details))
  return id
end

-- Takes messages out of `set`, and frees their keys. The details of each have its due time. With an
-- `ending` the history keeps them, as of `time`. Those that are to be buried keep their contents.
local function leave(set, ids, all_details, ending, time, are_buried)
  if #ids == 0 then
    return
  elseif set ~= LEASED then
    stop_waiting(set, unpack(ids))
  else
    quit(LEASED, unpack(ids))
    if queue_limit then
      gates().note_free_place()
    end
  end
  local keys, series, put_off, retie
  for n = 1, #ids do
    local details = all_details[n]
    if details.key or details.schedule or details.first_due then
      if not keys then
        keys, series, put_off = {}, {}, {}
      end
      keys[#keys + 1] = details.key
      series[#series + 1] = details.schedule and ids[n]
      put_off[#put_off + 1] = details.first_due and ids[n]
    end
    if details.group or details.chain then
      if not retie then
        gates().read_ahead(all_details)
        retie = gates().retie
      end
      retie(ids[n], details, set, details.due)
    end
  end
  if keys then
    call_for_all('HDEL', KEYED, keys)
    call_for_all('ZREM', SERIES, series)
    call_for_all('ZREM', RETRIED, put_off)
    call_for_all('ZREM', POSTPONED, put_off)
  end
  if ending == ACKNOWLEDGED then
    add_to_total('total_acknowledged', #ids)
  end
  if ending and history_span then
    history().keep(ids, all_details, ending, time)
  elseif not are_buried then
    erase(unpack(ids))
  end
  if retie then
    gates().call_chains()
  end
end

-- The details of the occurrence that follows one which has ended, unless that was the last.
local function successor_of(old, ended)
  return old.schedule and old.left ~= 0 and {
    key = old.key, ttl = old.ttl, headers = old.headers, group = old.group, chain = old.chain, slot = old.slot,
    schedule = old.schedule, left = old.left and old.left - 1, start = old.start, ended = ended,
  } or nil
end
