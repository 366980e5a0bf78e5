-- The steps that read. Those with payloads wait for the next run once this one has read MAX_STEP_BYTES.
if asked.get or asked.list or asked.stats then
  -- Arguments: 'id' or 'key', and which. Returns a list of one record or none.
  steps.get = {
    read = function(at)
      if bytes_left <= 0 then
        return BEHIND
      end
      local message = one_message().find(at)
      return { message and record(message.id, message.due, message.lease_end, message.details) or nil }
    end,
  }

  local PILES = { waiting = WAITING, leased = LEASED, series = SERIES, dead = DEAD }

  -- Arguments: a pile, a limit, and the score and id to start after. Returns a list of scores with their
  -- records, and for dead letters the reason and the time; whether more follow; and when to look again.
  steps.list = {
    read = function(at)
      local set, limit = PILES[ARGV[at]], tonumber(ARGV[at + 1])
      if bytes_left <= 0 or not is_caught_up() and set ~= DEAD then
        return BEHIND
      end
      local start = rank_after(set, ARGV[at + 2], tonumber(ARGV[at + 3]))
      local range, found = call('ZRANGE', set, start, start + limit, 'WITHSCORES'), {}
      while #found < min(limit, #range / 2) and bytes_left > 0 do
        local id, score = range[2 * #found + 1], tonumber(range[2 * #found + 2])
        local message = set ~= DEAD and one_message().load(id) or { details = one_message().load_details(id) }
        local details = message.details
        local item = record(id, message.due, message.lease_end, details)
        found[#found + 1] = { score, item, details.reason or '', details.died or 0 }
      end
      local more = #found < #range / 2
      -- Deaths that are yet to be written sort last, so only the last page has to wait for them.
      if not more and not caught_up then
        return BEHIND
      end
      -- A time that is still past after catching up belongs to a lease that this client may not judge.
      return { found, more and 1 or 0, first_alarm() > now and first_alarm() or NEVER }
    end,
  }

  steps.stats = {
    read = function()
      if not is_caught_up() then
        return BEHIND
      end
      local ready, dropped = call('ZCOUNT', WAITING, '-inf', digits(now)), tonumber(dead_dropped) or 0
      local delayed, waited = call('ZCARD', WAITING) - ready, ready > 0 and now - first_time(WAITING)
      return { delayed, ready, call('ZCARD', LEASED), count_dead(), dropped, waited, paused and 1 or 0 }
    end,
  }
end
