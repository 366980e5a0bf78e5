-- Letting a message in. This is `Rules::admit`, which has to run inside the atomic step.

local function count_live()
  return max_len and call('ZCARD', WAITING) + call('ZCARD', LEASED) or 0
end

-- Returns 'add', 'replace' or 'evict', or else why the message is refused; and the id concerned.
-- `flush` writes what the caller has admitted and still holds back.
local function admit(key, replace, live, flush)
  local holder = key and call('HGET', KEYED, key)
  if holder and flush then
    flush()
  end
  -- A message with damaged details cannot free its key, so the holder may be gone.
  local leased = holder and call('ZSCORE', LEASED, holder)
  if leased or holder and call('ZSCORE', WAITING, holder) then
    if not replace then
      return 'duplicate', holder
    end
    return leased and 'in flight' or 'replace', holder
  elseif not max_len or live < max_len then
    return 'add'
  end
  -- Messages that were sent under another overflow setting are not in BY_AGE, and go last.
  local oldest = evicts and (head(BY_AGE) or head(WAITING))
  return oldest and 'evict' or 'full', oldest
end

-- Reserves `count` ids, and returns the one before them. They start from the clock, so that none comes
-- twice even if the server loses data, and all have 16 digits, so that they sort as text.
local function reserve_ids(count)
  local last = max(tonumber(call('HGET', META, 'last_id')) or 0, micros, 1e15)
  call('HSET', META, 'version', VERSION, 'last_id', digits(last + count))
  return last
end
