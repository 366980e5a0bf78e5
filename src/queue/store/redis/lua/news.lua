-- Notifications. A receiver never sleeps past the first due time, nor a watcher past the first expiry
-- or lease end, so only a time before those is news.

local news_due, news_death = NEVER, NEVER
local known_due, known_death

-- Someone may have looked since the first times were read.
local function forget_first_times()
  known_due, known_death = nil, nil
end

-- Call these before the time is written.
local function note_due(time)
  known_due = known_due or first_time(WAITING)
  if time < known_due and time < news_due then
    news_due = time
  end
end

local function note_may_die(time)
  known_death = known_death or min(first_time(LEASED), first_time(EXPIRING))
  if time < known_death and time < news_death then
    news_death = time
  end
end

local function note_death()
  news_death = 0
end

local function publish_news()
  if min(news_due, news_death) < NEVER then
    -- The changes stand even if this user may not publish; the receivers' re-check finds them.
    redis.pcall('PUBLISH', channel, digits(news_due) .. ' ' .. digits(news_death))
  end
end
