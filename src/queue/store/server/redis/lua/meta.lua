-- The queue's version, counters and stored settings. They are read once, and written when the run ends.

local version, last_id, dated_after, last_dead, dead_dropped, stored_max_dead, stored_evicts, paused =
  unpack(call('HMGET', META, 'version', 'last_id', 'dated_after', 'last_dead', 'dead_dropped', 'max_dead', 'evicts', 'paused'))

-- The span of the history, the limit on the whole queue, and how many messages have a group or a chain.
local history_span, queue_limit, tied
if version == '4' then
  history_span, queue_limit, tied = unpack(call('HMGET', META, 'history', 'limit', 'tied'))
elseif version and version ~= '1' and version ~= '3' then
  return { 'version', micros, { version }, false, false }
end
history_span, tied = tonumber(history_span), tonumber(tied) or 0

-- Whether the run can need `gates` or `history`.
local may_use_format_4 = version == '4' or brings_ties or asked.import or asked.limit or asked.groups
  or asked.keep_history or asked.history

local changed_meta, totals

-- `false` removes the field.
local function set_meta(field, value)
  changed_meta = changed_meta or {}
  changed_meta[field] = value
end

local function add_to_total(field, count)
  totals = totals or {}
  totals[field] = (totals[field] or 0) + count
end

local function write_meta()
  -- A full server refuses these only if nothing else was written, and then they are only settings.
  if changed_meta then
    for field, value in pairs(changed_meta) do
      if value then
        redis.pcall('HSET', META, field, value)
      else
        redis.pcall('HDEL', META, field)
      end
    end
  end
  if totals then
    for field, count in pairs(totals) do
      redis.pcall('HINCRBY', META, field, digits(count))
    end
  end
end

-- Call this on storing what a client of an earlier format would not honour. That client then keeps out.
local function use_format(least)
  if version ~= least and version ~= '4' then
    version = least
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
-- digits, so that they sort as text. Each millisecond has 1,000, so an id above `dated_after` also tells
-- when its message was sent, unless the details say otherwise.
last_id = max(tonumber(last_id) or 0, now * 1000, 1e15)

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

-- The id before those of the next `count` newcomers, or with `are_successors` of as many occurrences,
-- which a full server takes too.
local function take_ids(count, are_successors)
  if no_room and not are_successors then
    error(no_room)
  elseif not dated_after then
    dated_after = digits(last_newcomer)
    set_meta('dated_after', dated_after)
  end
  if are_successors then
    last_id = last_id + count
    set_meta('last_id', digits(last_id))
    return last_id - count
  end
  last_newcomer = last_newcomer + count
  return last_newcomer - count
end
