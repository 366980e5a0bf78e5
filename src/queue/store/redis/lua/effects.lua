-- The effects of `rules/life.rs`. Each is given a live message, the time at which it happens, and what
-- its order says: a time or a reason. It returns the id of the next occurrence, if it adds one.

local effects = {}

function effects.remove(message)
  lift(message)
  strike_off(message.id, message.details)
  erase(message.id)
end

effects['end'] = function(message, at, _, reason)
  local id, old = message.id, message.details
  local new, payload
  if old.schedule and old.left ~= 0 then
    new = { key = old.key, ttl = old.ttl, headers = old.headers, slot = old.slot }
    new.schedule, new.left, new.start = old.schedule, old.left and old.left - 1, old.start
    new.ended = max(at, old.ttl and now - old.ttl or 0)
    payload = call('HGET', PAYLOADS, id)
  end
  if reason then
    lift(message)
    strike_off(id, old)
    bury(id, old, reason, at)
  else
    effects.remove(message)
  end
  if new then
    id = new_id()
    add_copy(id, payload, new, new.ended)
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

function effects.move(message, _, due)
  local details = message.details
  lift(message)
  details.expires = expiry(due, details.ttl)
  if details.ended then
    details.slot, details.ended, details.start = due, nil, nil
  end
  start_waiting(message, due)
end

function effects.hold(message, _, time)
  time = max(time, message.lease_end)
  leave(LEASED, message.id)
  join(LEASED, time, digits(time), message.id)
end
