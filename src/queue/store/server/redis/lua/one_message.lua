-- What is done to one message at a time. A live message is a table of its `id`, its `details`, and `due`
-- if it waits or `lease_end` if it is leased.
--
-- Most sends, claims and acknowledgements need none of this, and making these functions would add a
-- tenth to their cost. So `one_message()` makes them when a run first calls it.

local function make_functions()
  local function new_id()
    last_id = last_id + 1
    set_meta('last_id', digits(last_id))
    return digits(last_id)
  end

  local function load_details(id)
    return unpack_details(call('HGET', DETAILS, id))
  end

  local function save_details(id, details)
    call('HSET', DETAILS, id, cmsgpack.pack(details))
  end

  -- A live message, or nothing.
  local function load(id)
    local due = tonumber(call('ZSCORE', WAITING, id))
    local lease_end = not due and tonumber(call('ZSCORE', LEASED, id)) or nil
    if due or lease_end then
      return { id = id, details = load_details(id), due = due, lease_end = lease_end }
    end
  end

  local function start_waiting(message, due)
    local id, details = message.id, message.details
    message.due, message.lease_end, details.receipt, details.lapse = due, nil, nil, nil
    join(WAITING, due, digits(due), id)
    if details.expires then
      join(EXPIRING, details.expires, digits(details.expires), id)
    end
    if keeps_ages and not details.schedule then
      call('ZADD', BY_AGE, 0, id)
    end
    save_details(id, details)
  end

  -- Takes a message that stays live out of the sets that say where it stands.
  local function lift(message)
    if message.due then
      message.details.due = message.due
      stop_waiting(message.id)
    else
      quit(LEASED, message.id)
    end
  end

  -- Adds a message that takes over the payload of another.
  local function add_copy(id, payload, details, due)
    flush()
    enter(id, payload, details, due)
    flush()
  end

  local function bury(id, details, reason, time)
    details.reason, details.died = reason, time
    details.schedule, details.left, details.start, details.receipt, details.lapse = nil
    save_details(id, details)
    -- Like ids, the numbers start from the clock, so a watch misses none after the server loses data.
    last_dead = digits(max((tonumber(last_dead) or 0) + 1, micros))
    set_meta('last_dead', last_dead)
    dead_count = count_dead() + call('ZADD', DEAD, last_dead, id)
    news_death, buried = 0, buried + 1
  end

  local function remove_dead(id)
    local removed = call('ZREM', DEAD, id)
    if removed == 1 then
      dead_count = nil
      erase(id)
    end
    return removed
  end

  -- The effects of `rules/life.rs`. Each is given a live message, the time at which it happens, and what
  -- its rule says: a time or a reason. It returns the id of the next occurrence, if it adds one.
  local effects = {}

  function effects.remove(message, _, _, is_buried)
    leave(message.due and WAITING or LEASED, { message.id }, { message.details }, is_buried)
  end

  effects['end'] = function(message, at, _, reason)
    local id, old = message.id, message.details
    local new, payload
    if old.schedule and old.left ~= 0 then
      new = { key = old.key, ttl = old.ttl, headers = old.headers, slot = old.slot }
      new.schedule, new.left, new.start = old.schedule, old.left and old.left - 1, old.start
      new.ended = at
      payload = call('HGET', PAYLOADS, id)
    end
    effects.remove(message, at, nil, reason)
    if reason then
      old.due = message.due or old.due
      bury(id, old, reason, at)
    end
    if new then
      id = new_id()
      add_copy(id, payload, new, at)
      return id
    end
  end

  effects['return'] = function(message, at, due)
    local details = message.details
    lift(message)
    details.expires = details.expires and max(details.expires, at)
    start_waiting(message, due or details.due or at)
  end

  function effects.refund(message, at, due)
    message.details.attempts = max((message.details.attempts or 0) - 1, 0)
    effects['return'](message, at, due)
  end

  function effects.move(message, at, due)
    local details = message.details
    lift(message)
    details.expires = expiry(due, details.ttl)
    if details.ended then
      details.slot, details.ended, details.start = due, nil, nil
    elseif details.schedule and details.slot and (details.start or details.slot) == details.slot then
      details.start = max(due, at) < details.slot and details.slot or nil
    end
    start_waiting(message, due)
  end

  function effects.hold(message, _, time)
    time = max(time, message.lease_end)
    quit(LEASED, message.id)
    join(LEASED, time, digits(time), message.id)
  end

  -- Writes what has come to pass for one message. Returns the message if it is still live.
  local function bring_up_to_date(message)
    local details, lease_end = message.details, message.lease_end
    if lease_end and lease_end <= now then
      local lapse = details.lapse or judges_old_leases and lapse_for(details.attempts or 1)
      if not lapse then
        return message
      end
      details.error = LEASE_LAPSED
      if not tonumber(lapse) then
        return nil, effects['end'](message, lease_end, nil, 'out of attempts')
      end
      effects['return'](message, lease_end, min(lease_end + lapse, NEVER))
    end
    if message.due and details.expires and details.expires <= now then
      return nil, effects['end'](message, details.expires, nil, 'expired')
    end
    return message
  end

  -- A live message by its id, brought up to date.
  local function find_id(id)
    local message = load(id)
    return message and bring_up_to_date(message) or nil
  end

  -- The same by its key, which may pass to the next occurrence. A message with damaged details cannot
  -- free its key, so the holder may be gone.
  local function find_key(key)
    local id = call('HGET', KEYED, key)
    local message = id and load(id)
    if message then
      local live, successor = bring_up_to_date(message)
      return live or successor and load(successor) or nil
    end
  end

  -- Two arguments name a message: 'id' or 'key', and which.
  local function find(at)
    return (ARGV[at] == 'key' and find_key or find_id)(ARGV[at + 1])
  end

  local function standing_of(message, receipt)
    if message.due then
      return message.details.ended and 'unplanned' or 'waiting'
    end
    return message.details.receipt == receipt and 'held' or 'in_flight'
  end

  -- Applies a rule to a message that it is meant for. Returns the message's standing, and the next occurrence.
  local function act(message, receipt, applies_to, effect, time, reason, error)
    if not message then
      return {}
    end
    local standing = standing_of(message, receipt)
    if not string.find(applies_to, standing, 1, true) then
      return { standing }
    end
    message.details.error = error or message.details.error
    return { standing, effects[effect](message, now, time, reason) }
  end

  return {
    load = load, load_details = load_details, save_details = save_details,
    add_copy = add_copy, remove_dead = remove_dead, effects = effects, bring_up_to_date = bring_up_to_date,
    find_id = find_id, find_key = find_key, find = find, act = act,
  }
end

local functions

local function one_message()
  functions = functions or make_functions()
  return functions
end
