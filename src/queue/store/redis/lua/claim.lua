-- Argument: the most messages to lease. Returns their records, and when to look again.

-- The records that this run has made, so that `read` need not fetch them again.
local claimed = {}

steps.claim = {
  -- Returns the id and the attempt of each.
  change = function(at)
    local ready = call('ZRANGEBYSCORE', WAITING, '-inf', digits(now), 'WITHSCORES', 'LIMIT', 0, ARGV[at])
    local lease_end = after(lease)
    local ids, receipts, leases, packed, bytes = {}, {}, {}, {}, 0
    for i = 1, #ready, 2 do
      local id = ready[i]
      local payload, details = call('HGET', PAYLOADS, id), load_details(id)
      if details.expires and details.expires <= now then
        -- An earlier step of this run wrote an expiry that had come.
        bury_waiting(id, 'expired', details.expires)
      elseif payload then
        local n = #ids + 1
        details.attempts, details.due = (details.attempts or 0) + 1, tonumber(ready[i + 1])
        ids[n], receipts[n] = id, { id, details.attempts }
        leases[2 * n - 1], leases[2 * n] = digits(lease_end), id
        packed[2 * n - 1], packed[2 * n] = id, cmsgpack.pack(details)
        claimed[receipts[n]] = record(id, details.due, details, payload)
        bytes = bytes + #payload
        if bytes >= STEP_BYTES then
          break
        end
      else
        bury_waiting(id, 'undecodable', now)
      end
    end
    if #ids == 0 then
      return nil
    end
    stop_waiting(unpack(ids))
    note_may_die(lease_end)
    call('ZADD', LEASED, unpack(leases))
    call('HSET', DETAILS, unpack(packed))
    return receipts
  end,

  read = function(_, receipts)
    local records = {}
    for _, receipt in ipairs(receipts or {}) do
      local id, found = receipt[1], claimed[receipt]
      if not found and call('ZSCORE', LEASED, id) then
        -- The first reply was lost. The lease may have lapsed since, and even be someone else's.
        local details = load_details(id)
        found = details.attempts == receipt[2] and record(id, details.due, details)
      end
      records[#records + 1] = found or nil
    end
    return { records, #records > 0 and NEVER or min(first_time(WAITING), first_time(LEASED)) }
  end,
}
