-- The sets that are sorted by time, and the notifications about them. A receiver never sleeps past the
-- first due time, nor a watcher past the first expiry or lease end, so only a time before those is news.
-- Where a limit lets a receiver sleep longer, or an expiry may make a message due, it gets news of that too.

local news_due, news_death = NEVER, NEVER
-- The first time in each set, once it has been read. NEVER means that the set is empty.
local first_times = {}

local function first_time(set)
  if not first_times[set] then
    -- The server formats a number as a float, which costs more than text does.
    first_times[set] = tonumber(call('ZRANGE', set, '0', '0', 'WITHSCORES')[2]) or NEVER
  end
  return first_times[set]
end

local function first_alarm()
  return min(first_time(LEASED), first_time(EXPIRING))
end

-- Adds scores and ids to a set. `earliest` is the least of the scores.
local function join(set, earliest, ...)
  if set == WAITING then
    news_due = earliest < first_time(set) and min(news_due, earliest) or news_due
  else
    news_death = earliest < first_alarm() and min(news_death, earliest) or news_death
  end
  call('ZADD', set, ...)
  first_times[set] = min(first_times[set], earliest)
end

local function quit(set, ...)
  if call('ZREM', set, ...) > 0 then
    first_times[set] = nil
  end
end

local function publish_news()
  if min(news_due, news_death) < NEVER then
    -- The changes stand even if this user may not publish; the receivers' re-check finds them.
    redis.pcall('PUBLISH', channel, digits(news_due) .. ' ' .. digits(news_death))
  end
end

-- How many members of a set come no later than this one, which may be gone. Each starts with 16 digits.
local function rank_after(set, score, number)
  local low, high = call('ZCOUNT', set, '-inf', '(' .. score), call('ZCOUNT', set, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if tonumber(string.sub(call('ZRANGE', set, middle, middle)[1], 1, 16)) <= number then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end
