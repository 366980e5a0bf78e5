-- A lone send with nothing in its way, and at most a key, needs none of the functions below. Making them
-- would double its cost. This does for it just what `insert.lua` and `run.lua` would.
if newcomers == 1 and ARGV[FIRST_STEP] == 'insert' and not ARGV[FIRST_STEP + 4] and not max_len and not evicts then
  local terms, payload, time_text = ARGV[FIRST_STEP + 2], ARGV[FIRST_STEP + 3], digits(now)
  local packed = #terms > TERMS_LEN and string.sub(terms, TERMS_LEN + 1)
  local details = packed and cmsgpack.unpack(packed)
  local key = details and next(details) == 'key' and not next(details, 'key') and details.key
  local stored = (key or not details) and answered == serial - 1
    and call('HMGET', META, 'version', 'last_id', 'total_sent', 'max_dead', 'evicts')
  local before = stored and max(tonumber(stored[2]) or 0, now * 1000, 1e15)

  -- Only this release writes `total_sent`, and `dated_after` before it.
  if stored and (stored[1] == '1' or stored[1] == '3' or stored[1] == '4') and tonumber(stored[3])
    and (given_max_dead == '' or given_max_dead == stored[4]) and not stored[5] and before < now * 1000 + 1000
    and serial_of(call('GET', MEMO)) < serial and not (key and call('HEXISTS', KEYED, key) == 1)
    and call('ZCOUNT', LEASED, '-inf', time_text) + call('ZCOUNT', EXPIRING, '-inf', time_text) == 0
  then
    local id = digits(before + 1)
    -- A server that is full, or a replica, refuses this.
    if redis.pcall('HSET', META, 'last_id', id, 'total_sent', digits(stored[3] + 1)) == 0 then
      local _, absolute, time = struct.unpack(TERMS, terms)
      local due, results = digits(absolute == 1 and time or after(time)), { { before, {} } }
      local is_news = call('ZCOUNT', WAITING, '-inf', due) == 0
      call('HSET', PAYLOADS, id, payload)
      call('ZADD', WAITING, due, id)
      if key then
        call('HSET', DETAILS, id, packed)
        call('HSET', KEYED, key, id)
      end
      redis.pcall('SET', MEMO, ARGV[1] .. ' ' .. cmsgpack.pack(results), 'PX', memo_life)
      if is_news then
        redis.pcall('PUBLISH', channel, due .. ' ' .. digits(NEVER))
      end
      return { 'done', micros, results, false, false, true }
    end
  end
end
