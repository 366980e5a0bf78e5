-- What is done to one message at a time. A live message is a table of its `id`, its `details`, the `set`
-- that has it, and `due` if it waits or `lease_end` if it is leased.

-- The id and the attempts of each lapse and expiry that the run has written, and 1 for an expiry.
local notices

function one_message()
  local function load_details(id)
    return unpack_details(call('HGET', DETAILS, id))
  end

  local function save_details(id, details)
    call('HSET', DETAILS, id, cmsgpack.pack(details))
  end

  -- The set that has a live message, and its score there.
  local function locate(id)
    for n, set in ipairs({ WAITING, LEASED, AT_CHAIN, AT_GROUP }) do
      local score = (n <= 2 or tied > 0) and call('ZSCORE', set, id)
      if score then
        return set, tonumber(score)
      end
    end
  end

  -- A live message, or nothing.
  local function load(id)
    local set, score = locate(id)
    return set and { id = id, details = load_details(id), set = set, [set == LEASED and 'lease_end' or 'due'] = score }
  end

  local function start_waiting(message, due)
    local id, details, old_set, old_due = message.id, message.details, message.set, message.due
    if old_due then
      stop_waiting(old_set, id)
    else
      quit(LEASED, id)
      if queue_limit then
        gates().note_free_place()
      end
    end
    message.set, message.due, message.lease_end = WAITING, due, nil
    details.receipt, details.lapse, details.process = nil
    join(WAITING, due, digits(due), id)
    if details.expires then
      join(EXPIRING, details.expires, digits(details.expires), id)
      if details.schedule and details.expires < due then
        -- Its expiry will bring the next occurrence.
        news_due = min(news_due, details.expires)
      end
    end
    if keeps_ages and not details.schedule then
      call('ZADD', BY_AGE, 0, id)
    end
    if details.group or details.chain then
      gates().retie(id, details, old_set, old_due, WAITING, due)
      gates().call_chains()
    end
    save_details(id, details)
  end

  -- Its name is its number, its attempt, the length of its process, that, and a colon before any error.
  local function add_failure(details, time, error)
    local number, process = (details.failed or 0) + 1, details.process or ''
    if number > MAX_FAILURES then
      local dropped = 'failure ' .. digits(number - MAX_FAILURES) .. ' '
      for name in pairs(details) do
        if string.sub(tostring(name), 1, #dropped) == dropped then
          details[name] = nil
        end
      end
    end
    local name = format('failure %d %d %d ', number, details.attempts or 0, #process) .. process
    details.failed, details[error and name .. ':' .. error or name] = number, time
    add_to_total('total_failed', 1)
  end

  -- Writes what a rule adds to a message's story.
  local function narrate(message, rule, at)
    local details = message.details
    local was_postponed = details.first_due and not details.failed
    if rule.fails then
      add_failure(details, at, rule.error)
    end
    if rule.puts_off then
      details.first_due = details.first_due or details.due or at
      if was_postponed and details.failed then
        call('ZREM', POSTPONED, message.id)
      end
      call('ZADD', details.failed and RETRIED or POSTPONED, digits(details.first_due), message.id)
    end
  end

  -- The effects of `rules/life.rs`. Each is given a live message, its rule, and the time at which it
  -- happens. It returns the id of the next occurrence, if it adds one.
  local effects = {}

  function effects.remove(message, rule, at)
    leave(message.set, { message.id }, { message.details }, rule.ending, at, rule.reason)
  end

  effects['end'] = function(message, rule, at)
    local id, old = message.id, message.details
    local new = successor_of(old, at)
    local payload = new and call('HGET', PAYLOADS, id)
    effects.remove(message, rule, at)
    if rule.reason then
      old.reason, old.died = rule.reason, at
      old.schedule, old.left, old.start, old.receipt, old.lapse, old.process, old.place = nil
      add_dead(id, old)
      add_to_total('total_dead', 1)
      buried = buried + 1
    end
    if new then
      id = enter(take_ids(1, true) + 1, payload, new, at, at)
      flush()
      return id
    end
  end

  effects['return'] = function(message, rule, at)
    local details = message.details
    details.expires = details.expires and max(details.expires, at)
    start_waiting(message, rule.time or details.due or at)
  end

  function effects.refund(message, rule, at)
    message.details.attempts = max((message.details.attempts or 0) - 1, 0)
    effects['return'](message, rule, at)
  end

  function effects.move(message, rule, at)
    local details, due = message.details, rule.time
    details.expires = expiry(due, details.ttl)
    if details.ended then
      details.slot, details.ended, details.start = due, nil, nil
    elseif details.schedule and details.slot and (details.start or details.slot) == details.slot then
      details.start = max(due, at) < details.slot and details.slot or nil
    end
    start_waiting(message, due)
  end

  function effects.hold(message, rule)
    local time = max(rule.time, message.lease_end)
    quit(LEASED, message.id)
    join(LEASED, time, digits(time), message.id)
  end

  -- A rule has an `effect`, and may have a `time`, a `reason` for a death, an `ending` for the history, an
  -- `error`, and whether it `fails` an attempt or `puts_off` the message.
  local function apply(message, rule, at)
    local details = message.details
    details.due, details.error = message.due or details.due, rule.error or details.error
    if rule.fails or rule.puts_off then
      narrate(message, rule, at)
    end
    return effects[rule.effect](message, rule, at)
  end

  local function notice(message, has_expired)
    notices = notices or {}
    notices[#notices + 1] = { message.id, message.details.attempts or 0, has_expired and 1 or 0 }
  end

  -- Writes what has come to pass for one message. Returns the message if it is still live.
  local function bring_up_to_date(message)
    local details, lease_end = message.details, message.lease_end
    if lease_end and lease_end <= now then
      local lapse = details.lapse or judges_old_leases and lapse_for(details.attempts or 1)
      if not lapse then
        return message
      end
      notice(message, false)
      local rule = { effect = 'end', fails = true, error = LEASE_LAPSED }
      if not tonumber(lapse) then
        rule.reason = 'out of attempts'
        return nil, apply(message, rule, lease_end)
      end
      rule.effect, rule.puts_off, rule.time = 'return', true, min(lease_end + lapse, NEVER)
      apply(message, rule, lease_end)
    end
    if message.due and details.expires and details.expires <= now then
      notice(message, true)
      return nil, apply(message, { effect = 'end', reason = 'expired' }, details.expires)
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

  local function standing_of(message, receipt)
    if message.due then
      return message.details.ended and 'unplanned' or 'waiting'
    end
    return receipt and message.details.receipt == receipt and 'held' or 'in_flight'
  end

  -- Applies a rule to a message whose standing it `applies_to`, for one who may have a `receipt`. Returns
  -- that standing, and the next occurrence.
  local function act(message, rule)
    if not message then
      return {}
    end
    local standing = standing_of(message, rule.receipt)
    if not string.find(rule.applies_to, standing, 1, true) then
      return { standing }
    end
    return { standing, apply(message, rule, now) }
  end

  local functions = {
    locate = locate, load = load, load_details = load_details, save_details = save_details, apply = apply,
    bring_up_to_date = bring_up_to_date, find_id = find_id, find_key = find_key, act = act,
  }
  function one_message()
    return functions
  end
  return functions
end
