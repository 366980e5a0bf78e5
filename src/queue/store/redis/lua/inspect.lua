-- The steps that change nothing. A live message is a record and 1 if it is leased, or else 0.

-- Arguments: 'id' or 'key', and which.
steps.get = {
  read = function(at)
    local id, due, leased = find(at)
    if not due and not leased then
      return {}
    end
    local details = load_details(id)
    return { { record(id, due or details.due, details), leased and 1 or 0 } }
  end,
}

-- How many waiting messages come no later than this one, which may be gone.
local function rank_after(due, id)
  local low, high = call('ZCOUNT', WAITING, '-inf', '(' .. due), call('ZCOUNT', WAITING, '-inf', due)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if tonumber(call('ZRANGE', WAITING, middle, middle)[1]) <= id then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- Makes an item of each id and score in a range, up to the bound on bytes. An item starts with a record.
local function page(range, item)
  local found, bytes = {}, 0
  for i = 1, #range, 2 do
    found[#found + 1] = item(range[i], tonumber(range[i + 1]), load_details(range[i]))
    bytes = bytes + #found[#found][1][6]
    if bytes >= STEP_BYTES then
      break
    end
  end
  return found
end

-- Arguments: a limit, and the due time and id to start after.
steps.list = {
  read = function(at)
    local start = rank_after(ARGV[at + 1], tonumber(ARGV[at + 2]))
    return page(call('ZRANGE', WAITING, start, start + ARGV[at] - 1, 'WITHSCORES'), function(id, due, details)
      return { record(id, due, details), 0 }
    end)
  end,
}

-- Arguments: a limit, and the number to start after. Returns the letters, and when to look again.
steps.list_dead = {
  read = function(at)
    local range = call('ZRANGEBYSCORE', DEAD, '(' .. ARGV[at + 1], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[at])
    local found = page(range, function(id, number, details)
      return { record(id, details.due, details), number, details.reason or '', details.died or 0 }
    end)
    return { found, min(first_time(LEASED), first_time(EXPIRING)) }
  end,
}

steps.stats = {
  read = function()
    local ready = call('ZCOUNT', WAITING, '-inf', digits(now))
    local dropped = tonumber(call('HGET', META, 'dead_dropped')) or 0
    return { call('ZCARD', WAITING) - ready, ready, call('ZCARD', LEASED), call('ZCARD', DEAD), dropped }
  end,
}
