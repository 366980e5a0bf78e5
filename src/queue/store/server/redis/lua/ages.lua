-- The order in which a full queue evicts. BY_AGE is kept only once some client evicts, so what waited
-- before then is added by a scan, a slice in each run. META has the scan's place, which is the number
-- of a set and a cursor in that, or else 'done'.
local find_oldest
if evicts then
  local MAX_SLICES, slices = 4, 0

  local START = '1 0'

  local function scan_slice(place)
    local sets, set, cursor = waiting_sets(), string.match(place, '(%d) (%d+)')
    local found
    set = min(tonumber(set) or 1, #sets)
    cursor, found = unpack(call('ZSCAN', sets[set], cursor or '0', 'COUNT', MAX_BATCH))
    -- The count is only a hint.
    for first = 1, #found, 2 * MAX_BATCH do
      local ids, ages = {}, {}
      for i = first, min(first + 2 * MAX_BATCH - 1, #found), 2 do
        ids[#ids + 1] = found[i]
      end
      for n, is_series in ipairs(call('ZMSCORE', SERIES, unpack(ids))) do
        if not is_series then
          ages[#ages + 1], ages[#ages + 2] = '0', ids[n]
        end
      end
      if #ages > 0 then
        call('ZADD', BY_AGE, unpack(ages))
      end
    end
    slices = slices + 1
    set = cursor == '0' and set + 1 or set
    place = sets[set] and set .. ' ' .. cursor or 'done'
    call('HSET', META, 'age_scan', place)
    return place
  end

  local place

  -- The id of the oldest waiting message that is in no series, as far as the scan has come; and whether
  -- that is an answer to go by.
  function find_oldest()
    place = place or call('HGET', META, 'age_scan') or START
    if slices == 0 and place ~= 'done' then
      place = scan_slice(place)
    end
    local oldest = call('ZRANGE', BY_AGE, 0, 0)[1]
    -- A scan misses what a client of format 1 sends later, and its cursor is lost in a failover.
    if not oldest and slices == 0 and count_live() > call('ZCARD', SERIES) then
      place = START
    end
    while not oldest and place ~= 'done' and slices < MAX_SLICES do
      place = scan_slice(place)
      oldest = call('ZRANGE', BY_AGE, 0, 0)[1]
    end
    return oldest, oldest or place == 'done'
  end
end
