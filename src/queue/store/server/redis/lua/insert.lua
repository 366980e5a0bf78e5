-- Letting messages in, as `rules/admit.rs` says.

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

-- What stands in a newcomer's way: nothing, or a letter and a message. The letter is one of CLASHES,
-- 'e' for a message to evict, or 'x' if there is no room. `flush` writes what the caller holds back.
local function admit(key, intent, schedule, flush)
  if key and call('HEXISTS', KEYED, key) == 1 then
    flush()
    local holder = one_message().find_key(key)
    if holder then
      local theirs = holder.details.schedule
      local column = (not theirs and 1 or theirs == schedule and 3 or 5) + (holder.due and 0 or 1)
      return string.sub(CLASHES[intent], column, column), holder
    end
  end
  if not max_len then
    return
  elseif not live or live >= max_len then
    flush()
    if not look_for_room() then
      -- Expired messages may still take up room, and a healthy one must not be evicted in their place.
      return 'x'
    end
  end
  if live < max_len then
    live = live + 1
    return
  end
  -- Messages that were sent before any client evicted are not in BY_AGE, and go last.
  local oldest = evicts and (call('ZRANGE', BY_AGE, 0, 0)[1] or call('ZRANGE', WAITING, 0, 0)[1])
  oldest = oldest and one_message().load(oldest)
  if oldest and not oldest.details.schedule then
    return 'e', oldest
  end
  return 'x'
end

local function evict(message)
  one_message().effects['end'](message, now, nil, 'over length')
end

-- Terms are packed: the intent, whether the time is absolute, the time or delay, the time to live or
-- -1, and the length of the key; then the key. If more follows, it is a series' count or -1 and the
-- length of the headers; then the headers and the schedule.
local TERMS, TERMS_LEN, MORE_TERMS = '>BBddH', 20, '>dH'

local function read_details(terms, ttl, key_len)
  local details, at = { ttl = ttl >= 0 and ttl or nil }, TERMS_LEN + key_len + 1
  details.key = key_len > 0 and string.sub(terms, TERMS_LEN + 1, at - 1) or nil
  if at <= #terms then
    local times, headers_len
    times, headers_len, at = struct.unpack(MORE_TERMS, terms, at)
    details.headers = headers_len > 0 and string.sub(terms, at, at + headers_len - 1) or nil
    details.schedule = at + headers_len <= #terms and string.sub(terms, at + headers_len) or nil
    details.left = times >= 0 and times or nil
  end
  return details
end

-- Arguments: the terms and the payload of each message. Returns the id before the first, for the nth
-- message gets that plus n; and for each that was not simply added, its n, a letter and the other id.
steps.insert = {
  change = function(at, count)
    count, live = count / 2, nil
    local before, remarks = take_ids(count), {}
    catch_up(SLICE_PER_INSERT * count)

    -- One command for many messages is several times as fast as one for each.
    local payloads, dues, size, earliest = {}, {}, 0, NEVER
    local packed, expiries, first_expiry = {}, {}, NEVER
    local function flush()
      if size > 0 then
        call('HSET', PAYLOADS, unpack(payloads, 1, size))
        join(WAITING, earliest, unpack(dues, 1, size))
        size, earliest = 0, NEVER
      end
      if #packed > 0 then
        call('HSET', DETAILS, unpack(packed))
        if #expiries > 0 then
          join(EXPIRING, first_expiry, unpack(expiries))
        end
        packed, expiries, first_expiry = {}, {}, NEVER
      end
    end

    local ARGV, read_terms, PLAIN = ARGV, struct.unpack, {}
    for n = 1, count do
      local terms, payload = ARGV[at + 2 * n - 2], ARGV[at + 2 * n - 1]
      local intent, absolute, time, ttl, key_len = read_terms(TERMS, terms)
      local details = (ttl >= 0 or #terms > TERMS_LEN) and read_details(terms, ttl, key_len) or PLAIN
      local due = absolute == 1 and time or after(time)
      local verdict, other = admit(details.key, intent, details.schedule, flush)
      if verdict == 'e' then
        evict(other)
      elseif verdict then
        remarks[#remarks + 1] = { n, verdict, other and other.id or false }
        if verdict == 'r' then
          one_message().effects.remove(other)
        elseif verdict == 'p' or verdict == 's' then
          call('HSET', PAYLOADS, other.id, payload)
        end
        if verdict == 's' then
          other.details.schedule, other.details.left, other.details.start = details.schedule, details.left, due
          one_message().save_details(other.id, other.details)
        end
      end

      if not verdict or verdict == 'e' or verdict == 'r' then
        local id = format('%d', before + n)
        payloads[size + 1], payloads[size + 2] = id, payload
        dues[size + 1], dues[size + 2] = format('%d', due), id
        size = size + 2
        if due < earliest then
          earliest = due
        end
        if details ~= PLAIN then
          details.expires = expiry(due, details.ttl)
          if details.schedule then
            details.slot, details.left = due, details.left and details.left - 1
          end
          if details.schedule or details.headers then
            use_layout_3()
          end
          enrol(id, details)
          packed[#packed + 1] = id
          packed[#packed + 1] = cmsgpack.pack(details)
          if details.expires then
            expiries[#expiries + 1] = digits(details.expires)
            expiries[#expiries + 1] = id
            first_expiry = min(first_expiry, details.expires)
          end
        end
        if keeps_ages and not details.schedule then
          call('ZADD', BY_AGE, 0, id)
        end
      end
    end
    flush()
    return { before, remarks }
  end,
}

-- Argument: an id. Returns nothing if there is no such letter, or else a letter as for `insert`, which
-- is empty if it was sent, and the id concerned.
steps.resend = {
  change = function(at)
    local one = one_message()
    local old, id = ARGV[at], digits(take_ids(1) + 1)
    one.find_id(old)
    if not call('ZSCORE', DEAD, old) then
      return {}
    end
    local details = one.load_details(old)
    local new = { ttl = details.ttl, expires = expiry(now, details.ttl), headers = details.headers }
    new.slot, new.key, live = details.slot, not details.slot and details.key or nil, nil
    local verdict, other = admit(new.key, 1, nil, function() end)
    if verdict and verdict ~= 'e' then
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
