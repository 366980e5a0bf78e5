-- Lease ends and expiries that have come to pass, in order of time.

local CATCH_UP_SLICE = 200

-- Returns nothing once it is done. Otherwise the client must run the script again, and say what
-- follows the failure of the attempts in the list that is returned: only it knows the backoff.
local function catch_up()
  for _ = 1, CATCH_UP_SLICE do
    local lapsed, lease_end = head(LEASED)
    local expired, expires = head(EXPIRING)
    if min(lease_end, expires) > now then
      return
    elseif expires < lease_end then
      bury_waiting(expired, 'expired', expires)
    else
      local details = load_details(lapsed)
      local attempt = details.attempts or 1
      local fate = string.match(lapse_fates, ' ' .. digits(attempt) .. '=(%w+)')
      if not fate then
        return { attempt }
      end
      call('ZREM', LEASED, lapsed)
      details.error = lapse_error
      if fate == 'dead' then
        bury(lapsed, details, 'out of attempts', lease_end)
      else
        return_to_waiting(lapsed, details, min(lease_end + fate, NEVER), lease_end)
      end
    end
  end
  return {}
end
