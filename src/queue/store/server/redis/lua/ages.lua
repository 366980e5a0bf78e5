-- The order in which a full queue evicts. BY_AGE is kept only once some client evicts, so what waited
-- before then is added by a scan, a slice in each run. META has the scan's cursor, or 'done'.
local find_oldest
if evicts then
  local MAX_SLICES, slices = 4, 0

  local function scan_slice(cursor)
    local found
    cursor, found = unpack(call('ZSCAN', WAITING, cursor, 'COUNT', MAX_BATCH))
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
    cursor = cursor == '0' and 'done' or cursor
    call('HSET', META, 'age_scan', cursor)
    return cursor
  end

  local cursor

  -- The id of the oldest waiting message that is in no series, as far as the scan has come; and whether
  -- that is an answer to go by.
  function find_oldest()
    cursor = cursor or call('HGET', META, 'age_scan') or '0'
    if slices == 0 and cursor ~= 'done' then
      cursor = scan_slice(cursor)
    end
    local oldest = call('ZRANGE', BY_AGE, 0, 0)[1]
    -- A scan misses what a client of layout 1 sends later, and its cursor is lost in a failover.
    if not oldest and slices == 0 and call('ZCARD', WAITING) + call('ZCARD', LEASED) > call('ZCARD', SERIES) then
      cursor = '0'
    end
    while not oldest and cursor ~= 'done' and slices < MAX_SLICES do
      cursor = scan_slice(cursor)
      oldest = call('ZRANGE', BY_AGE, 0, 0)[1]
    end
    return oldest, oldest or cursor == 'done'
  end
end
