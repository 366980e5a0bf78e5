-- Only with the feature `test-util`. Arguments: how far to move each time back, and 1 if lease ends move too.
if asked.advance then
  steps.advance = {
    change = function(at)
      local by = tonumber(ARGV[at])
      local function earlier(time)
        return time and time < NEVER and max(time - by, 0) or time
      end

      for _, set in ipairs({ WAITING, EXPIRING, ARGV[at + 1] == '1' and LEASED or nil }) do
        local all = call('ZRANGE', set, 0, -1, 'WITHSCORES')
        for i = 1, #all, 2 do
          call('ZADD', set, digits(earlier(tonumber(all[i + 1]))), all[i])
        end
        first_times[set] = nil
      end
      local all = call('HGETALL', DETAILS)
      for i = 1, #all, 2 do
        local details = unpack_details(all[i + 1])
        for _, field in ipairs({ 'due', 'expires', 'slot', 'ended', 'start', 'died' }) do
          details[field] = earlier(details[field])
        end
        call('HSET', DETAILS, all[i], cmsgpack.pack(details))
      end
      news_due, news_death, caught_up = 0, 0, nil
      return 1
    end,
  }
end
