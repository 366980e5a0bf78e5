-- Returns the counts, the ages, the totals and the settings, each as a list in the order of `answer.rs`.
if asked.stats then
  -- The first of the first due times in RETRIED or POSTPONED, or nothing if a slice of the work is done. A
  -- client of an earlier release leaves ended messages behind in those.
  local function first_put_off(set)
    for _ = 1, TRIM_SLICE do
      local id, time = unpack(call('ZRANGE', set, '0', '0', 'WITHSCORES'))
      if not id or one_message().locate(id) then
        return tonumber(time) or NEVER
      end
      call('ZREM', set, id)
    end
  end

  -- An index of leases by due time would slow each delivery. So it reads those that end first.
  local function first_due_of_leases()
    local ids, first, last = call('ZRANGE', LEASED, 0, MAX_BATCH - 1), NEVER
    for _, packed in ipairs(#ids > 0 and call('HMGET', DETAILS, unpack(ids)) or ids) do
      if packed ~= last then
        last, first = packed, min(first, tonumber(unpack_table(packed).due) or NEVER)
      end
    end
    return first
  end

  -- Forgets a slice of the groups that had only their pace left.
  local function forget_gates(all)
    for _ = 1, SLICE do
      local gate = all.first_gate()
      if not gate or gate.parked > 0 or gate.turn > now then
        return
      end
      all.settle(gate)
    end
  end

  local function age(since)
    return since <= now and now - since
  end

  steps.stats = {
    read = function()
      if not is_caught_up() or version == '4' and not gates().review() then
        return BEHIND
      end
      local retried, postponed = first_put_off(RETRIED), first_put_off(POSTPONED)
      if not retried or not postponed then
        return BEHIND
      end
      local due, first_ready = call('ZCOUNT', WAITING, '-inf', digits(now)), first_time(WAITING)
      local delayed, held, group_limit = call('ZCARD', WAITING) - due, 0, false
      local oldest = min(first_ready, retried, postponed, first_due_of_leases())
      if version == '4' then
        local all, at_chain = gates(), call('ZCARD', AT_CHAIN)
        forget_gates(all)
        history().trim(TRIM_SLICE)
        due, group_limit = due + at_chain + call('ZCARD', AT_GROUP), all.book.group_limit
        held, oldest = min(all.book.held + at_chain, due), min(oldest, first_time(AT_CHAIN), first_time(AT_GROUP))
        local gate = all.first_gate()
        if all.queue_opens_at() > now then
          held, first_ready = due, NEVER
        elseif gate and gate.parked > gate.held then
          local _, first_parked = all.lines.first(all.lines.of_group(gate.name))
          first_ready = min(first_ready, tonumber(first_parked) or NEVER)
        end
      end

      local FIELDS = { 'total_sent', 'total_acknowledged', 'total_failed', 'total_dead' }
      local all_totals = call('HMGET', META, unpack(FIELDS))
      for n, field in ipairs(FIELDS) do
        all_totals[n] = (tonumber(all_totals[n]) or 0) + (totals and totals[field] or 0)
      end
      local max_history = history and history().most() or tonumber(call('HGET', META, 'max_history')) or USUAL_MAX_HISTORY
      local leased = call('ZCARD', LEASED)
      local retrying = min(call('ZCARD', RETRIED), delayed + due + leased)
      return {
        { delayed, due - held, held, leased, retrying, count_dead(), tonumber(dead_dropped) or 0 },
        { age(first_ready), age(oldest) },
        all_totals,
        { paused and 1 or 0, queue_limit or false, group_limit, history_span or false, max_history },
      }
    end,
  }
end
