-- Arguments: 'waiting' or 'dead', and unless this is the start, a `Mark`. Returns how many were
-- removed, and the mark to go on from, if there is more to do.
if asked.purge then
  local function purge_dead(newest)
    newest = newest or last_dead or '0'
    local ids = call('ZRANGEBYSCORE', DEAD, '-inf', newest, 'LIMIT', 0, MAX_BATCH)
    if #ids > 0 then
      dead_count = count_dead() - call('ZREM', DEAD, unpack(ids))
      erase(unpack(ids))
    end
    return { #ids, #ids == MAX_BATCH and { newest, 0, 0 } or nil }
  end

  -- Goes from the last due time to the first, so that what is sent meanwhile is soon behind it.
  local function purge_waiting(newest, due, id)
    local left = newest and rank_after(WAITING, due, tonumber(id) - 1) or call('ZCARD', WAITING)
    newest = newest or digits(last_id)
    local ids = {}
    -- Passing over a later message costs far less than a removal.
    for _ = 1, 8 do
      if left > 0 and #ids < MAX_BATCH / 2 then
        local range = call('ZRANGE', WAITING, max(left - MAX_BATCH, 0), left - 1, 'WITHSCORES')
        left, id, due = left - #range / 2, range[1], range[2]
        for i = 1, #range, 2 do
          ids[#ids + 1] = tonumber(range[i]) <= tonumber(newest) and range[i] or nil
        end
      end
    end
    if #ids > 0 then
      local all_details = call('HMGET', DETAILS, unpack(ids))
      for i, stored in ipairs(all_details) do
        all_details[i] = unpack_details(stored)
      end
      leave(WAITING, ids, all_details)
    end
    return { #ids, left > 0 and { newest, tonumber(due), id } or nil }
  end

  steps.purge = {
    change = function(at, count)
      local purge = ARGV[at] == 'dead' and purge_dead or purge_waiting
      if count > 1 then
        return purge(ARGV[at + 1], ARGV[at + 2], ARGV[at + 3])
      end
      return is_caught_up() and purge() or nil
    end,

    read = function(_, result)
      return result or BEHIND
    end,
  }
end
