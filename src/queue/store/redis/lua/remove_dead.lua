-- Argument: an id. Returns 1, or 0 if there is no such dead letter.

steps.remove_dead = {
  change = function(at)
    local removed = call('ZREM', DEAD, ARGV[at])
    if removed == 1 then
      erase(ARGV[at])
    end
    return removed
  end,
}
