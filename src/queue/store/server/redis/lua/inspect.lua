-- The steps that read messages. They wait for the next run once this one has read MAX_STEP_BYTES.
if asked.get or asked.get_key or asked.list then
  local function record_of(message)
    local packed = message and cmsgpack.pack(message.details)
    return message and add_record({}, message.id, packed, message.set, message.due or message.lease_end) or {}
  end

  -- Arguments: ids. Returns a list for each, with its record if it is live.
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
          found[n] = add_record({}, id, stored[n], WAITING, dues[n])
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
    return a[2] < b[2] or a[2] == b[2] and tonumber(a[1]) < tonumber(b[1])
  end

  -- The ids and scores, in turn, of at least `count` members of some sets that follow a score and an id, if
  -- there are so many.
  local function following(sets, score, id, count)
    local members, merged = {}, {}
    for _, set in ipairs(sets) do
      local start = rank_after(set, score, id)
      local range = call('ZRANGE', set, start, start + count - 1, 'WITHSCORES')
      if #sets == 1 then
        return range
      end
      for i = 1, #range, 2 do
        members[#members + 1] = { range[i], tonumber(range[i + 1]) }
      end
    end
    table.sort(members, is_before)
    for _, member in ipairs(members) do
      add_pair(merged, member[1], member[2])
    end
    return merged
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
      local ids, found, count = {}, {}, 0
      for n = 1, min(limit, #all / 2) do
        ids[n] = all[2 * n - 1]
      end
      local stored = #ids > 0 and call('HMGET', DETAILS, unpack(ids))
      while count < #ids and bytes_left > 0 do
        count = count + 1
        local where, score = set, all[2 * count]
        if set == SERIES then
          where, score = one_message().locate(ids[count])
        end
        add_record(found, ids[count], stored[count], where, score or 0)
      end
      local more = count < #all / 2
      -- Deaths that are yet to be written sort last, so only the last page has to wait for them.
      if not more and not caught_up then
        return BEHIND
      end
      -- A time that is still past after catching up belongs to a lease that this client may not judge.
      return { found, more and 1 or 0, first_alarm() > now and first_alarm() or NEVER }
    end,
  }
end
