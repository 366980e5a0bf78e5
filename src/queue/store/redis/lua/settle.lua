-- Arguments: id, attempt, fate, the fate's wait or reason, and perhaps an error.
-- Returns 1, or 0 if the message is not leased for that attempt.

steps.settle = {
  change = function(at, count)
    local id, fate, value = ARGV[at], ARGV[at + 2], ARGV[at + 3]
    local details = load_details(id)
    if details.attempts ~= tonumber(ARGV[at + 1]) then
      return 0
    elseif fate == 'extend' then
      local lease_end = tonumber(call('ZSCORE', LEASED, id))
      if lease_end then
        call('ZADD', LEASED, digits(max(lease_end, after(tonumber(value)))), id)
      end
      return lease_end and 1 or 0
    elseif call('ZREM', LEASED, id) == 0 then
      return 0
    end

    if count > 4 then
      details.error = ARGV[at + 4]
    end
    if fate == 'done' then
      free_key(details)
      erase(id)
    elseif fate == 'retry' then
      return_to_waiting(id, details, after(tonumber(value)), now)
    elseif fate == 'dead' then
      bury(id, details, value, now)
    else
      details.attempts = details.attempts - 1
      return_to_waiting(id, details, details.due, now)
    end
    return 1
  end,
}
