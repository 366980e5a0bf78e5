-- The steps that read messages. They wait for the next run once this one has read MAX_STEP_BYTES.
if asked.get or asked.get_key or asked.list then
  local function record_of(message)
    return message and record(message.id, cmsgpack.pack(message.details), message.due, message.lease_end) or false
  end

  -- Arguments: ids. Returns a record or nothing for each.
  steps.get = {
    read = function(at, _, count)
      local last, found = at + count - 1, {}
      local dues = call('ZMSCORE', WAITING, unpack(ARGV, at, last))
      local stored = call('HMGET', DETAILS, unpack(ARGV, at, last))
      local may_have_expired = first_time(EXPIRING) <= now
      for n = 1, count do
        local id = ARGV[at + n - 1]
        if bytes_left <= 0 then
          found[n] = BEHIND
        elseif dues[n] and not (may_have_expired and (unpack_details(stored[n]).expires or NEVER) <= now) then
          found[n] = record(id, stored[n], tonumber(dues[n]))
        else
          found[n] = record_of(one_message().find_id(id))
        end
      end
      return found
    end,
  }

  -- Argument: a key. Returns what `get` does.
  steps.get_key = {
    read = function(at)
      return { bytes_left <= 0 and BEHIND or record_of(one_message().find_key(ARGV[at])) }
    end,
  }

  local PILES = { leased = LEASED, series = SERIES, dead = DEAD }

  local function is_before(a, b)
    return a.score < b.score or a.score == b.score and tonumber(a.id) < tonumber(b.id)
  end

  -- At least `count` of the members of some sets that follow a score and an id, if there are so many.
  local function following(sets, score, id, count)
    local all = {}
    for _, set in ipairs(sets) do
      local start = rank_after(set, score, id)
      local range = call('ZRANGE', set, start, start + count - 1, 'WITHSCORES')
      for i = 1, #range, 2 do
        all[#all + 1] = { id = range[i], score = tonumber(range[i + 1]) }
      end
    end
    if #sets > 1 then
      table.sort(all, is_before)
    end
    return all
  end

  -- Arguments: a pile, a limit, and the score and id to start after. Returns records; whether more follow;
  -- and when to look again.
  steps.list = {
    read = function(at)
      local set, limit = PILES[ARGV[at]], tonumber(ARGV[at + 1])
      if bytes_left <= 0 or not is_caught_up() and set ~= DEAD then
        return BEHIND
      end
      local all = following(set and { set } or waiting_sets(), ARGV[at + 2], tonumber(ARGV[at + 3]), limit + 1)
      local ids, found = {}, {}
      for n = 1, min(limit, #all) do
        ids[n] = all[n].id
      end
      for n, packed in ipairs(#ids > 0 and call('HMGET', DETAILS, unpack(ids)) or ids) do
        if bytes_left <= 0 then
          break
        end
        local where, score = set, all[n].score
        if set == SERIES then
          where, score = one_message().locate(ids[n])
        end
        local due, lease_end = where ~= LEASED and where ~= DEAD and score, where == LEASED and score
        found[n] = record(ids[n], packed, due, lease_end, set == SERIES and 0 or score)
      end
      local more = #found < #all
      -- Deaths that are yet to be written sort last, so only the last page has to wait for them.
      if not more and not caught_up then
        return BEHIND
      end
      -- A time that is still past after catching up belongs to a lease that this client may not judge.
      return { found, more and 1 or 0, first_alarm() > now and first_alarm() or NEVER }
    end,
  }
end
