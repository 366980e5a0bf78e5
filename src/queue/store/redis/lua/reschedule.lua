-- Arguments: 'id' or 'key', and which; whether the time is absolute; the time or delay.
-- Returns the outcome.

steps.reschedule = {
  change = function(at)
    local id, due, leased = find(at)
    if not due then
      return leased and 'in flight' or 'unknown'
    end
    local details, time = load_details(id), tonumber(ARGV[at + 3])
    due = ARGV[at + 2] == '1' and time or after(time)
    details.expires = expiry(due, details.ttl)
    stop_waiting(id)
    start_waiting(id, due, details)
    return 'done'
  end,
}
