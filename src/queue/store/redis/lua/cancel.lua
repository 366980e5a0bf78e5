-- Arguments: 'id' or 'key', and which. Returns the outcome.

steps.cancel = {
  change = function(at)
    local id, due, leased = find(at)
    if not due then
      return leased and 'in flight' or 'unknown'
    end
    remove_waiting(id)
    return 'done'
  end,
}
