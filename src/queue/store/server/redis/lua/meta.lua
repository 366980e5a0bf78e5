-- The queue's version, counters and stored settings. They are read once, and written when the run ends.

local version, last_id, last_dead, dead_dropped, stored_max_dead, stored_evicts, paused =
  unpack(call('HMGET', META, 'version', 'last_id', 'last_dead', 'dead_dropped', 'max_dead', 'evicts', 'paused'))
if version and version ~= '1' and version ~= '3' then
  return { 'version', micros, { version } }
end

local changed_meta

local function set_meta(field, value)
  changed_meta = changed_meta or {}
  changed_meta[field] = value
end

local function write_meta()
  for field, value in pairs(changed_meta or {}) do
    -- A full server refuses this only if nothing else was written, and then it is only a setting.
    redis.pcall('HSET', META, field, value)
  end
end

-- Call this on storing what a client of layout 1 would not honour. That client then keeps out.
local function use_layout_3()
  if version ~= '3' then
    version = '3'
    set_meta('version', version)
  end
end

if given_max_dead ~= '' and given_max_dead ~= stored_max_dead then
  set_meta('max_dead', given_max_dead)
end
if evicts and not stored_evicts then
  set_meta('evicts', 1)
end
local known_max_dead = tonumber(given_max_dead) or tonumber(stored_max_dead)
local keeps_ages = evicts or stored_evicts

-- Ids start from the clock, so that none comes twice even if the server loses data. All have 16
-- digits, so that they sort as text.
last_id = max(tonumber(last_id) or 0, micros, 1e15)

-- A full server refuses a script's first write if that adds data, and none after it. So the ids of
-- newcomers are reserved before all else, which tells whether there is room for them; and all that
-- moves a message removes it first, which lets consumers drain the queue.
local last_newcomer, no_room = last_id, nil
if newcomers > 0 then
  last_id = last_id + newcomers
  local reply = redis.pcall('HSET', META, 'version', version or '1', 'last_id', digits(last_id))
  no_room = type(reply) == 'table' and reply or nil
  if no_room and not string.find(no_room.err, 'OOM ') then
    return no_room
  end
end

-- The id before those of the next `count` newcomers.
local function take_ids(count)
  if no_room then
    error(no_room)
  end
  last_newcomer = last_newcomer + count
  return last_newcomer - count
end
