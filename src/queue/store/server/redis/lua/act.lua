-- The steps on one message.
if asked.act or asked.remove_dead then
  local one = one_message()

  -- Arguments: 'id' or 'key', and which; a receipt; the `FlatRule` of `rules.rs`, as its standings, its
  -- effect, whether its time is absolute, the time or delay, and its reason; and perhaps an error.
  steps.act = {
    change = function(at, count)
      local time, reason = tonumber(ARGV[at + 6]), ARGV[at + 7]
      time = time and (ARGV[at + 5] == '1' and time or after(time))
      local error = count > 8 and ARGV[at + 8] or nil
      return one.act(one.find(at), ARGV[at + 2], ARGV[at + 3], ARGV[at + 4], time, reason ~= '' and reason or nil, error)
    end,
  }

  -- Argument: an id. Returns 1, or 0 if there is no such dead letter.
  steps.remove_dead = {
    change = function(at)
      one.find_id(ARGV[at])
      return one.remove_dead(ARGV[at])
    end,
  }
end
