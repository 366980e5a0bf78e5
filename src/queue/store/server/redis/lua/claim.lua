-- Arguments: the most messages to lease, the receipt for their leases, and this process. Returns the id, the
-- payload and the details of each; the end of their leases; the ids of the unplanned occurrences that it has
-- put off; and when to look again.
if asked.claim then
  local receipt, process, lease_end, score
  -- What the claim has leased, so that `read` need not fetch it again.
  local ids, claimed, unplanned
  -- The arguments of the commands that `write_leases` will send, if there are any.
  local lifted, leases, stored

  local function mark_as_leased(details, due)
    local attempt = (details.attempts or 0) + 1
    details.attempts, details.due, details.receipt, details.process = attempt, due, receipt, process
    details.lapse = lapse_for(attempt)
  end

  local function hand_out(set, id, payload, packed)
    if not lifted then
      lifted, leases, stored = {}, {}, {}
    end
    local count, from = #ids, lifted[set]
    if not from then
      from = {}
      lifted[set] = from
    end
    ids[count + 1], from[#from + 1] = id, id
    claimed[3 * count + 1], claimed[3 * count + 2], claimed[3 * count + 3] = id, payload, packed
    count = #leases
    leases[count + 1], leases[count + 2], stored[count + 1], stored[count + 2] = score, id, id, packed
    bytes_left = bytes_left - #payload - #packed
  end

  local function write_leases()
    if lifted then
      for set, from in pairs(lifted) do
        stop_waiting(set, unpack(from))
      end
      join(LEASED, lease_end, unpack(leases))
      call('HSET', DETAILS, unpack(stored))
      lifted = nil
    end
  end

  local function may_be_leased(details)
    return not details.ended and not (details.expires and details.expires <= now)
  end

  -- Deals with a due message that is unplanned, has expired or has lost its payload.
  local function pass_over(set, id, details, due)
    local one, message = one_message(), { id = id, details = details, set = set, due = due }
    if details.ended then
      one.apply(message, { effect = 'return', time = after(TIME_TO_PLAN) }, now)
      unplanned[#unplanned + 1] = id
    elseif one.bring_up_to_date(message) then
      one.apply(message, { effect = 'end', reason = 'undecodable' }, now)
    end
  end

  -- The first due messages: their ids, their ids and scores in turn, and their packed details.
  local function first_due(most)
    local ready, candidates = overdue(WAITING, most), {}
    for i = 1, #ready, 2 do
      candidates[(i + 1) / 2] = ready[i]
    end
    return candidates, ready, #ready > 0 and call('HMGET', DETAILS, unpack(candidates))
  end

  local function claim_in_order(most)
    local candidates, ready, all_packed = first_due(most)
    -- Messages of one batch mostly end up with the same details, which are then made only once.
    local passed_over, last_packed, last_due, last_result = 0
    for i, id in ipairs(candidates) do
      if bytes_left <= 0 or passed_over == SLICE then
        break
      end
      local is_alike = last_result and all_packed[i] == last_packed and ready[2 * i] == last_due
      local details = not is_alike and unpack_table(all_packed[i])
      -- Checking each field costs as much as unpacking, and a lease goes by only these.
      if details and (details.attempts or details.expires or details.ended) then
        without_damage(details)
      end
      local payload = (is_alike or may_be_leased(details)) and call('HGET', PAYLOADS, id)
      if not payload then
        passed_over = passed_over + 1
        pass_over(WAITING, id, unpack_details(all_packed[i]), tonumber(ready[2 * i]))
      elseif is_alike then
        hand_out(WAITING, id, payload, last_result)
      else
        mark_as_leased(details, tonumber(ready[2 * i]))
        local packed = cmsgpack.pack(details)
        hand_out(WAITING, id, payload, packed)
        -- With jitter, each has a lapse of its own.
        last_packed, last_due, last_result = all_packed[i], ready[2 * i], jitter == 0 and packed
      end
    end
  end

  steps.claim = {
    change = function(at)
      judges_old_leases = true
      is_caught_up()
      receipt, process, lease_end = ARGV[at + 1], ARGV[at + 2], after(lease)
      ids, claimed, unplanned, score = {}, {}, {}, digits(lease_end)
      if paused then
        return nil
      elseif has_gates() then
        claim_through_gates(tonumber(ARGV[at]), {
          first_due = first_due, may_be_leased = may_be_leased, pass_over = pass_over,
          mark_as_leased = mark_as_leased, hand_out = hand_out, write_leases = write_leases,
        })
      else
        claim_in_order(ARGV[at])
      end
      write_leases()
      return #ids + #unplanned > 0 and { ids, unplanned, receipt } or nil
    end,

    read = function(at, result)
      if not claimed then
        -- The first reply was lost, and another client may have taken a message since.
        claimed, unplanned, lease_end = {}, result[2], NEVER
        for _, id in ipairs(result[1]) do
          local message = one_message().find_id(id)
          if message and message.lease_end and message.details.receipt == ARGV[at + 1] then
            add_pair(claimed, id, call('HGET', PAYLOADS, id) or '')
            claimed[#claimed + 1], lease_end = cmsgpack.pack(message.details), min(lease_end, message.lease_end)
          end
        end
      end
      local next = NEVER
      if not paused then
        next = min(has_gates() and gates().next_look() or first_time(WAITING), first_alarm())
        -- Receivers trim the history too, so that it ages while no message ends.
        if #claimed == 0 and version == '4' and not history().trim(TRIM_SLICE) then
          next = min(next, now + 1)
        end
      end
      return { claimed, lease_end, unplanned, next }
    end,
  }
end
