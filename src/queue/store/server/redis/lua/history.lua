-- The messages that have ended. Each keeps its payload and its details where they were. FINISHED has the
-- ids by rank, and FINISHED_KEYS an entry for each that had a key: the key's length, the key, the rank, the id.
history = may_use_format_4 and function()
  local most, last_rank = unpack(call('HMGET', META, 'max_history', 'last_finished'))
  most, last_rank = tonumber(most) or USUAL_MAX_HISTORY, tonumber(last_rank) or 0
  -- How many have been added since the last trim.
  local added = 0
  local self = {}

  local function prefix_of(key)
    return #key .. ':' .. key
  end

  local function entry(key, rank, id)
    return prefix_of(key) .. format('%016d', rank) .. id
  end

  -- Whether a message is too old, or one too many.
  local function is_gone(rank, details)
    return not history_span or rank <= last_rank - most or (details.finished or 0) <= now - history_span
  end

  function self.keep(ids, all_details, ending, time)
    local ranks, stored, entries, last, packed = {}, {}, {}
    for n, details in ipairs(all_details) do
      local id = ids[n]
      if details ~= last then
        details.ending, details.finished = ending, time
        details.receipt, details.lapse, details.process, details.place, details.expires = nil
        last, packed = details, cmsgpack.pack(details)
      end
      last_rank = last_rank + 1
      add_pair(ranks, format('%d', last_rank), id)
      add_pair(stored, id, packed)
      if details.key then
        add_pair(entries, '0', entry(details.key, last_rank, id))
      end
    end
    call_for_all('ZADD', FINISHED, ranks)
    call_for_all('HSET', DETAILS, stored)
    call_for_all('ZADD', FINISHED_KEYS, entries)
    set_meta('last_finished', digits(last_rank))
    added = added + #ids
  end

  -- Drops up to `slice` of what is too old or too much. Returns whether that was all.
  function self.trim(slice)
    -- The first look is at one, since mostly there is nothing to drop.
    local count = 1
    while slice > 0 do
      local range, ids, entries = call('ZRANGE', FINISHED, 0, count - 1, 'WITHSCORES'), {}, {}
      for i = 1, #range, 2 do
        ids[#ids + 1] = range[i]
      end
      local dropped, last, details = 0
      for n, packed in ipairs(#ids > 0 and call('HMGET', DETAILS, unpack(ids)) or ids) do
        local rank = tonumber(range[2 * n])
        last, details = packed, packed == last and details or unpack_details(packed)
        if not is_gone(rank, details) then
          break
        end
        dropped, entries[#entries + 1] = n, details.key and entry(details.key, rank, ids[n])
      end
      if dropped > 0 then
        call('ZREMRANGEBYRANK', FINISHED, 0, dropped - 1)
        call_for_all('ZREM', FINISHED_KEYS, entries)
        erase(unpack(ids, 1, dropped))
      end
      if dropped < count then
        return true
      end
      slice = slice - count
      count = min(slice, 8 * count, MAX_BATCH)
    end
    return false
  end

  -- The ids and ranks of up to `limit` that have a rank below `before`, newest first.
  local function look_up(by, which, before, limit)
    if by == 'id' then
      local rank = tonumber(call('ZSCORE', FINISHED, which))
      return rank and rank < before and { which, rank } or {}
    elseif by == 'key' then
      local prefix, found = prefix_of(which), {}
      local upper = '(' .. prefix .. format('%016d', before)
      for _, text in ipairs(call('ZREVRANGEBYLEX', FINISHED_KEYS, upper, '[' .. prefix, 'LIMIT', 0, limit)) do
        add_pair(found, string.sub(text, -16), string.sub(text, -32, -17))
      end
      return found
    end
    return call('ZREVRANGEBYSCORE', FINISHED, '(' .. digits(before), '-inf', 'WITHSCORES', 'LIMIT', 0, limit)
  end

  -- Records, and whether more follow. What is still to be trimmed is as good as gone.
  function self.read(by, which, before, limit)
    local range, found, seen = look_up(by, which, min(before, last_rank + 1), limit + 1), {}, 0
    while seen < min(limit, #range / 2) and bytes_left > 0 do
      seen = seen + 1
      local id, rank = range[2 * seen - 1], tonumber(range[2 * seen])
      local packed = call('HGET', DETAILS, id)
      if not is_gone(rank, unpack_details(packed)) then
        add_record(found, id, packed, FINISHED, rank)
      end
    end
    return { found, #found == 5 * seen and seen < #range / 2 and 1 or 0, NEVER }
  end

  function self.set_most(new)
    most = tonumber(new)
    set_meta('max_history', new)
  end

  function self.most()
    return most
  end

  after_each_step[#after_each_step + 1] = function()
    local slice = 2 * added
    added = 0
    self.trim(slice)
  end
  function history()
    return self
  end
  return self
end

if asked.keep_history or asked.history then
  -- Arguments: the span and the most messages, each empty if it is to stay.
  steps.keep_history = {
    change = function(at)
      local span = tonumber(ARGV[at])
      if span then
        history_span = span > 0 and span or nil
        set_meta('history', span > 0 and ARGV[at])
      end
      if history_span then
        use_format('4')
      end
      if ARGV[at + 1] ~= '' then
        history().set_most(ARGV[at + 1])
      end
      return 1
    end,
  }

  -- Arguments: 'id', 'key' or 'all', and which; the rank to stay below; a limit. Returns what `list` does.
  steps.history = {
    read = function(at)
      if bytes_left <= 0 then
        return BEHIND
      end
      return history().read(ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3]))
    end,
  }
end
