-- Arguments: 'waiting' or 'dead', and the most to remove. Returns how many were removed.

steps.purge = {
  change = function(at)
    local dead = ARGV[at] == 'dead'
    local ids = call('ZRANGE', dead and DEAD or WAITING, 0, ARGV[at + 1] - 1)
    if #ids == 0 then
      return 0
    elseif dead then
      call('ZREM', DEAD, unpack(ids))
    else
      stop_waiting(unpack(ids))
      for _, packed in ipairs(call('HMGET', DETAILS, unpack(ids))) do
        free_key(unpack_details(packed))
      end
    end
    erase(unpack(ids))
    return #ids
  end,
}
