-- Opening and pausing.
if asked.open or asked.pause then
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
        use_layout_3()
      else
        news_due = 0
      end
      return 1
    end,
  }
end
