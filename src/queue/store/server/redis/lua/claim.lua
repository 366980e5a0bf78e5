-- Arguments: the most messages to lease, and the receipt for their leases. Returns their records, the
-- ids of the unplanned occurrences that it has put off, and when to look again.
if asked.claim then
  -- The records that this run has made, so that `read` need not fetch them again.
  local claimed

  steps.claim = {
    change = function(at)
      judges_old_leases = true
      is_caught_up()
      local ready = paused and {} or overdue(WAITING, ARGV[at])
      if #ready == 0 then
        return nil
      end
      local candidates = {}
      for i = 1, #ready, 2 do
        candidates[(i + 1) / 2] = ready[i]
      end
      local all_packed = call('HMGET', DETAILS, unpack(candidates))

      local receipt, lease_end = ARGV[at + 1], after(lease)
      local score, ids, leases, packed, unplanned, passed_over = digits(lease_end), {}, {}, {}, {}, 0
      -- Messages of one batch mostly end up with the same details, which are then made only once.
      local last, last_packed, last_due, last_result
      claimed = {}
      for i, id in ipairs(candidates) do
        if bytes_left <= 0 or passed_over == SLICE then
          break
        end
        local is_alike = last and all_packed[i] == last_packed and ready[2 * i] == last_due
        local details = is_alike and last or unpack_details(all_packed[i])
        local due = is_alike and last.due or tonumber(ready[2 * i])
        local has_expired = details.expires and details.expires <= now
        local payload = not has_expired and not details.ended and call('HGET', PAYLOADS, id)
        if payload then
          if not is_alike then
            local attempt = (details.attempts or 0) + 1
            details.attempts, details.due, details.receipt, details.lapse = attempt, due, receipt, lapse_for(attempt)
            last_packed, last_due, last_result = all_packed[i], ready[2 * i], cmsgpack.pack(details)
            -- With jitter, each has a lapse of its own.
            last = jitter == 0 and details
          end
          local n = #ids + 1
          ids[n], claimed[n] = id, record(id, due, lease_end, details, payload)
          leases[2 * n - 1], leases[2 * n] = score, id
          packed[2 * n - 1], packed[2 * n] = id, last_result
        else
          details = unpack_details(all_packed[i])
          local one = one_message()
          local message = { id = id, details = details, due = due }
          passed_over = passed_over + 1
          if details.ended then
            one.effects['return'](message, now, after(TIME_TO_PLAN))
            unplanned[#unplanned + 1] = id
          elseif one.bring_up_to_date(message) then
            one.effects['end'](message, now, nil, 'undecodable')
          end
        end
      end
      if #ids > 0 then
        stop_waiting(unpack(ids))
        join(LEASED, lease_end, unpack(leases))
        call('HSET', DETAILS, unpack(packed))
      end
      return { ids, unplanned, receipt }
    end,

    read = function(at, result)
      local ids, unplanned = unpack(result or { {}, {} })
      local records = claimed or {}
      for _, id in ipairs(not claimed and ids or {}) do
        -- The first reply was lost, and another client may have taken the message since.
        local message = one_message().find_id(id)
        if message and message.lease_end and message.details.receipt == ARGV[at + 1] then
          records[#records + 1] = record(id, nil, message.lease_end, message.details)
        end
      end
      return { records, unplanned, paused and NEVER or min(first_time(WAITING), first_time(LEASED)) }
    end,
  }
end
