-- The steps on one message.

local function standing_of(message, receipt)
  if message.due then
    return message.details.ended and 'U' or 'W'
  end
  return message.details.receipt == receipt and 'H' or 'F'
end

-- Carries out an order if it applies. Returns the message's standing, and the next occurrence.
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

-- Arguments: 'id' or 'key', and which; a receipt; the `Order` of `server.rs`, as its standings, its
-- effect, whether its time is absolute, the time or delay, and its reason; and perhaps an error.
steps.act = {
  change = function(at, count)
    local time, reason = tonumber(ARGV[at + 6]), ARGV[at + 7]
    time = time and (ARGV[at + 5] == '1' and time or after(time))
    local error = count > 8 and ARGV[at + 8] or nil
    return act(find(at), ARGV[at + 2], ARGV[at + 3], ARGV[at + 4], time, reason ~= '' and reason or nil, error)
  end,
}

-- The commonest order, to end what the caller holds, for many messages with a few commands. Arguments:
-- the ids, then the receipts. Returns the number and the result of each that was not simply removed.
steps.ack = {
  change = function(at, count)
    count = count / 2
    local last = at + count - 1
    local lease_ends = call('ZMSCORE', LEASED, unpack(ARGV, at, last))
    local packed = call('HMGET', DETAILS, unpack(ARGV, at, last))
    local ids, keys, remarks, details, lease_end = {}, {}, {}
    for n = 1, count do
      local id, receipt = ARGV[at + n - 1], ARGV[last + n]
      -- Messages of one claim mostly have the same details and lease.
      details = packed[n] == packed[n - 1] and details or unpack_table(packed[n])
      lease_end = lease_ends[n] == lease_ends[n - 1] and lease_end or tonumber(lease_ends[n]) or 0
      if details.receipt == receipt and lease_end > now and not details.schedule then
        ids[#ids + 1] = id
        keys[#keys + 1] = type(details.key) == 'string' and details.key or nil
      else
        remarks[#remarks + 1] = { n, act(find_id(id), receipt, 'H', 'end') }
      end
    end
    if #ids > 0 then
      leave(LEASED, unpack(ids))
      erase(unpack(ids))
    end
    if #keys > 0 then
      call('HDEL', KEYED, unpack(keys))
    end
    return remarks
  end,
}

-- Argument: an id. Returns 1, or 0 if there is no such dead letter.
steps.remove_dead = {
  change = function(at)
    find_id(ARGV[at])
    return remove_dead(ARGV[at])
  end,
}
