-- Opening, pausing, and the list of consumers.
if asked.open or asked.pause or asked.attend or asked.consumers then
  -- Argument: 1 to make the queue known if it is new. Returns whether it was known.
  steps.open = {
    read = function(at)
      if not version and ARGV[at] == '1' then
        set_meta('version', '1')
      end
      return version and 1 or 0
    end,
  }

  -- Argument: 1 to pause, or 0 to resume.
  steps.pause = {
    change = function(at)
      call('HDEL', META, 'paused')
      paused = ARGV[at] == '1'
      if paused then
        call('HSET', META, 'paused', 1)
        use_format('3')
      else
        news_due = 0
      end
      return 1
    end,
  }

  -- Arguments: a consumer's id, and unless it has ended, its concurrency and its process. Doing this twice
  -- does no harm, so it needs neither the memo nor a replica.
  steps.attend = {
    read = function(at, _, count)
      local prefix = ARGV[at] .. ' '
      call('ZREMRANGEBYSCORE', CONSUMERS, '-inf', '(' .. digits(now - ABSENCE))
      if count > 1 then
        return call('ZADD', CONSUMERS, digits(now), prefix .. ARGV[at + 1] .. ' ' .. ARGV[at + 2])
      end
      for _, consumer in ipairs(call('ZRANGE', CONSUMERS, '0', '-1')) do
        if string.sub(consumer, 1, #prefix) == prefix then
          call('ZREM', CONSUMERS, consumer)
        end
      end
      return 0
    end,
  }

  -- Returns each one's text, and when it was last seen.
  steps.consumers = {
    read = function()
      return call('ZRANGEBYSCORE', CONSUMERS, digits(now - ABSENCE), '+inf', 'WITHSCORES')
    end,
  }
end
