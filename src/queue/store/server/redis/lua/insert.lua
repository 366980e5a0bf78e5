-- Letting messages in, as `rules/admit.rs` says.
if asked.insert or asked.resend then
  -- An upper bound on the number of live messages, which spares most newcomers a count. Each step resets it.
  local live
  -- How many slices of catching up the run may do to find room. Each newcomer that looks for it adds one.
  local slices_left = 32

  local function count_live()
    live = call('ZCARD', WAITING) + call('ZCARD', LEASED)
    return live
  end

  -- Catches up until there is room or nothing is left to do, and returns whether it got that far. One
  -- slice may not do, because a lapsed lease mostly makes no room.
  local function look_for_room()
    slices_left = slices_left + 1
    while count_live() >= max_len and first_alarm() <= now do
      if slices_left == 0 then
        return false
      end
      slices_left = slices_left - 1
      if catch_up(SLICE) then
        count_live()
        break
      end
    end
    return true
  end

  -- Whether a newcomer may have to evict, and the scan for ages has yet to find anyone.
  local function must_wait(count)
    return evicts and max_len and count_live() + count > max_len and not select(2, find_oldest())
  end

  -- What stands in a newcomer's way: nothing, or a verdict and a message. The verdict is one of `clashes`,
  -- 'evict' or 'full'.
  local function admit(key, intent, schedule)
    if key and call('HEXISTS', KEYED, key) == 1 then
      flush()
      local holder = one_message().find_key(key)
      if holder then
        local theirs = holder.details.schedule
        local kind = not theirs and 'single' or theirs == schedule and 'same_series' or 'other_series'
        return clashes()[intent][(holder.due and 'waiting_' or 'leased_') .. kind], holder
      end
    end
    if not max_len then
      return
    elseif not live or live >= max_len then
      flush()
      if not look_for_room() then
        -- Expired messages may still take up room, and a healthy one must not be evicted in their place.
        return 'full'
      end
    end
    if live < max_len then
      live = live + 1
      return
    end
    local oldest = evicts and find_oldest()
    oldest = oldest and one_message().load(oldest)
    if oldest and not oldest.details.schedule then
      return 'evict', oldest
    end
    return 'full'
  end

  local function evict(message)
    one_message().effects['end'](message, now, nil, 'over length')
  end

  -- Terms are packed: the intent, whether the time is absolute, the time or delay, the time to live or
  -- -1, and the length of the key; then the key. If more follows, it is a series' count or -1 and the
  -- length of the extras; then the extras and the schedule.
  local TERMS, TERMS_LEN, MORE_TERMS = '>BBddH', 20, '>dH'

  local function read_details(terms, ttl, key_len)
    local details, at = { ttl = ttl >= 0 and ttl or nil }, TERMS_LEN + key_len + 1
    details.key = key_len > 0 and string.sub(terms, TERMS_LEN + 1, at - 1) or nil
    if at <= #terms then
      local times, extras_len
      times, extras_len, at = struct.unpack(MORE_TERMS, terms, at)
      details.headers = extras_len > 0 and string.sub(terms, at, at + extras_len - 1) or nil
      details.schedule = at + extras_len <= #terms and string.sub(terms, at + extras_len) or nil
      details.left = times >= 0 and times or nil
    end
    return details
  end

  -- Arguments: the terms and the payload of each message. Returns the id before the first, for the nth
  -- message gets that plus n; and for each that was not simply added, its n, a verdict and the other id.
  steps.insert = {
    change = function(at, count)
      count, live = count / 2, nil
      local before, remarks = take_ids(count), {}
      catch_up(SLICE_PER_INSERT * count)
      if must_wait(count) then
        return BEHIND
      end

      local ARGV, read_terms = ARGV, struct.unpack
      for n = 1, count do
        local terms, payload = ARGV[at + 2 * n - 2], ARGV[at + 2 * n - 1]
        local intent, absolute, time, ttl, key_len = read_terms(TERMS, terms)
        local details = (ttl >= 0 or #terms > TERMS_LEN) and read_details(terms, ttl, key_len) or PLAIN
        local due = absolute == 1 and time or after(time)
        local verdict, other = admit(details.key, intent, details.schedule)
        if verdict == 'evict' then
          evict(other)
        elseif verdict then
          remarks[#remarks + 1] = { n, verdict, other and other.id or false }
          if verdict == 'replace' then
            one_message().effects.remove(other)
          elseif verdict == 'refresh' or verdict == 'succeed' then
            call('HSET', PAYLOADS, other.id, payload)
          end
          if verdict == 'succeed' then
            other.details.schedule, other.details.left, other.details.start = details.schedule, details.left, due
            one_message().save_details(other.id, other.details)
          end
        end

        if not verdict or verdict == 'evict' or verdict == 'replace' then
          if details.schedule then
            details.slot, details.left = due, details.left and details.left - 1
          end
          if details.schedule or details.headers then
            use_layout_3()
          end
          enter(format('%d', before + n), payload, details, due)
        end
      end
      flush()
      return { before, remarks }
    end,
  }

  -- Argument: an id. Returns nothing if there is no such letter, or else a verdict as for `insert`, which
  -- is empty if it was sent, and the id concerned.
  steps.resend = {
    change = function(at)
      local one = one_message()
      local old, id = ARGV[at], digits(take_ids(1) + 1)
      if must_wait(1) then
        return BEHIND
      end
      one.find_id(old)
      if not call('ZSCORE', DEAD, old) then
        return {}
      end
      local details = one.load_details(old)
      local new = { ttl = details.ttl, headers = details.headers }
      new.slot, new.key, live = details.slot, not details.slot and details.key or nil, nil
      local verdict, other = admit(new.key, SEND)
      if verdict and verdict ~= 'evict' then
        return { verdict, other and other.id or false }
      end
      local payload = call('HGET', PAYLOADS, old)
      one.remove_dead(old)
      if verdict then
        evict(other)
      end
      one.add_copy(id, payload, new, now)
      return { '', id }
    end,
  }
end
