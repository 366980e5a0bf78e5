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

  -- Removes a slice of one set, from a place towards its start, but none that is above `newest`. Returns
  -- how many, and where to go on if there is more.
  local function purge_set(set, newest, due, id)
    local left = due and rank_after(set, due, id - 1) or call('ZCARD', set)
    local ids, dues = {}, {}
    -- Passing over a later message costs far less than a removal.
    for _ = 1, 8 do
      if left > 0 and #ids < MAX_BATCH / 2 then
        local range = call('ZRANGE', set, max(left - MAX_BATCH, 0), left - 1, 'WITHSCORES')
        left, id, due = left - #range / 2, range[1], range[2]
        for i = 1, #range, 2 do
          if tonumber(range[i]) <= newest then
            ids[#ids + 1], dues[#ids + 1] = range[i], range[i + 1]
          end
        end
      end
    end
    local all_details = #ids > 0 and call('HMGET', DETAILS, unpack(ids)) or {}
    for n, stored in ipairs(all_details) do
      all_details[n] = unpack_details(stored)
      all_details[n].due = tonumber(dues[n])
    end
    leave(set, ids, all_details, PURGED, now)
    return #ids, left > 0 and { tonumber(due), tonumber(id) } or nil
  end

  -- Goes from the last due time to the first, so that what is sent meanwhile is soon behind it. A message
  -- has the same place in each set, and the purge goes on from the last that any of them has not passed.
  local function purge_waiting(newest, due, id)
    newest = tonumber(newest) or last_id
    local sets, total, rest = waiting_sets(), 0, nil
    -- A removal may call a parked message into the due order, so that set comes last.
    for n = #sets, 1, -1 do
      local count, place = purge_set(sets[n], newest, due, tonumber(id))
      total = total + count
      if place and (not rest or place[1] > rest[1] or place[1] == rest[1] and place[2] > rest[2]) then
        rest = place
      end
    end
    return { total, rest and { newest, rest[1], rest[2] } }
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
