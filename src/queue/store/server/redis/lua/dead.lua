-- Dead letters.

local dead_count
-- How many messages have died since the dead letters were last trimmed.
local buried = 0

local function count_dead()
  dead_count = dead_count or call('ZCARD', DEAD)
  return dead_count
end

-- Adds a dead letter, whose payload is stored.
local function add_dead(id, details)
  call('HSET', DETAILS, id, cmsgpack.pack(details))
  -- Like ids, the numbers start from the clock, so a watch misses none after the server loses data.
  last_dead = digits(max((tonumber(last_dead) or 0) + 1, micros))
  set_meta('last_dead', last_dead)
  dead_count = count_dead() + call('ZADD', DEAD, last_dead, id)
  news_death = 0
end

-- Drops letters that are over the bound: one for each death, and up to `more`. Returns whether that
-- was all. If no client has stored a bound, the default one only stops their growth, because a client
-- of format 1 may have been given a higher bound without storing it.
local function trim_dead(more)
  if buried == 0 and not known_max_dead then
    return true
  end
  local max_dead = known_max_dead or tonumber(usual_max_dead)
  local count = min(count_dead() - max_dead, buried + (known_max_dead and more or 0))
  buried = 0
  for left = count, 1, -MAX_BATCH do
    local ids = call('ZRANGE', DEAD, 0, min(left, MAX_BATCH) - 1)
    call('ZREM', DEAD, unpack(ids))
    erase(unpack(ids))
    dead_count, dead_dropped = dead_count - #ids, digits((tonumber(dead_dropped) or 0) + #ids)
    set_meta('dead_dropped', dead_dropped)
  end
  return dead_count <= max_dead or not known_max_dead
end
