-- The steps on one message, and the planning of many.
if asked.act or asked.plan or asked.remove_dead then
  local one = one_message()

  -- Argument: a packed rule, with the message's `id` or `key`, and perhaps a `delay` in place of its time.
  steps.act = {
    change = function(at)
      local rule = cmsgpack.unpack(ARGV[at])
      rule.time = rule.delay and after(rule.delay) or rule.time
      return one.act(rule.key and one.find_key(rule.key) or rule.id and one.find_id(rule.id), rule)
    end,
  }

  -- Gives many unplanned occurrences their slots at once. Any other message goes through `act`. Arguments:
  -- the ids, then the slots. Returns what `ack` does.
  steps.plan = {
    change = function(at, count)
      count = count / 2
      local last = at + count - 1
      local stored = call('HMGET', DETAILS, unpack(ARGV, at, last))
      local dues, packed, is_taken, others, first_due = {}, {}, {}, {}, NEVER
      for n = 1, count do
        local id, slot, details = ARGV[at + n - 1], ARGV[last + n], unpack_table(stored[n])
        if details.ttl or details.chain then
          without_damage(details)
        end
        -- An unplanned occurrence is always in WAITING, unless it has finished.
        if details.ended and not details.ending and not details.chain and not is_taken[id] then
          local due = tonumber(slot)
          details.slot, details.ended, details.start, details.expires = due, nil, nil, expiry(due, details.ttl)
          if details.expires then
            join(EXPIRING, details.expires, digits(details.expires), id)
          end
          add_pair(dues, slot, id)
          add_pair(packed, id, cmsgpack.pack(details))
          is_taken[id], first_due = true, min(first_due, due)
        else
          others[#others + 1] = n
        end
      end
      if #dues > 0 then
        join(WAITING, first_due, unpack(dues))
        first_times[WAITING] = nil
        call('HSET', DETAILS, unpack(packed))
      end
      for i, n in ipairs(others) do
        local rule = { applies_to = 'unplanned', effect = 'move', time = tonumber(ARGV[last + n]) }
        others[i] = { n, one.act(one.find_id(ARGV[at + n - 1]), rule) }
      end
      return { others, {} }
    end,
  }

  -- Argument: an id. Returns 1, or 0 if there is no such dead letter.
  steps.remove_dead = {
    change = function(at)
      one.find_id(ARGV[at])
      local removed = call('ZREM', DEAD, ARGV[at])
      if removed == 1 then
        dead_count = nil
        erase(ARGV[at])
      end
      return removed
    end,
  }
end
