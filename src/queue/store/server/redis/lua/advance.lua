-- Only with the feature `test-util`. Arguments: how far to move each time back, and 1 if lease ends move too.
if asked.advance then
  local by

  local function earlier(time)
    return time < NEVER and max(time - by, min(time, 0)) or time
  end

  local function earlier_place(place)
    return place == 0 and 0 or max(earlier(place), 1)
  end

  local function move_details(id)
    local details = unpack_details(call('HGET', DETAILS, id))
    if not details.sent and dated_after and tonumber(id) > tonumber(dated_after) then
      details.sent = ceil(id / 1000) - 1
    end
    local TIMES = { due = 1, expires = 1, slot = 1, ended = 1, start = 1, died = 1, sent = 1, first_due = 1, finished = 1 }
    for name, value in pairs(details) do
      if TIMES[name] or string.find(name, '^failure ') then
        details[name] = earlier(value)
      end
    end
    details.place = details.place and earlier_place(details.place)
    call('HSET', DETAILS, id, cmsgpack.pack(details))
  end

  local function move_gates(all)
    local entries = call('ZRANGE', LINES, 0, -1)
    call('ZREMRANGEBYRANK', LINES, 0, -1)
    for _, entry in ipairs(entries) do
      local line, time = string.sub(entry, 1, -32), tonumber(string.sub(entry, -31, -17))
      all.lines.refile(line, string.sub(entry, -16), nil, (string.find(line, '^c') and earlier_place or earlier)(time))
    end
    for _, name in ipairs(call('HKEYS', GATES)) do
      local gate = all.edit(name)
      gate.pace, gate.served = earlier(gate.pace), earlier(gate.served)
      all.settle(gate)
    end
    all.book.pace = earlier(all.book.pace)
  end

  steps.advance = {
    change = function(at)
      by = tonumber(ARGV[at])
      local leased = ARGV[at + 1] == '1' and LEASED or nil
      for _, set in ipairs({ WAITING, EXPIRING, AT_CHAIN, AT_GROUP, RETRIED, POSTPONED, leased }) do
        local all = call('ZRANGE', set, 0, -1, 'WITHSCORES')
        for i = 1, #all, 2 do
          call('ZADD', set, digits(earlier(tonumber(all[i + 1]))), all[i])
        end
        first_times[set] = nil
      end
      for _, id in ipairs(call('HKEYS', PAYLOADS)) do
        move_details(id)
      end
      if version == '4' then
        move_gates(gates())
      end
      news_due, news_death, caught_up = 0, 0, nil
      return 1
    end,
  }
end
