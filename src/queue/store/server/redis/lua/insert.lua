-- Letting messages in, as `rules/admit.rs` says.
if asked.insert or asked.resend then
  -- An upper bound on the number of live messages, which spares most newcomers a count. Each step resets it.
  local live
  -- How many slices of catching up the run may do to find room. Each newcomer that looks for it adds one.
  local slices_left = 32

  -- Catches up until there is room or nothing is left to do, and returns whether it got that far. One
  -- slice may not do, because a lapsed lease mostly makes no room.
  local function look_for_room()
    slices_left, live = slices_left + 1, count_live()
    while live >= max_len and first_alarm() <= now do
      if slices_left == 0 then
        return false
      end
      local is_done = catch_up(SLICE)
      slices_left, live = slices_left - 1, count_live()
      if is_done then
        break
      end
    end
    return true
  end

  -- Whether a newcomer may have to evict, and the scan for ages has yet to find anyone.
  local function must_wait(count)
    live = max_len and count_live()
    return evicts and max_len and live + count > max_len and not select(2, find_oldest())
  end

  -- The holder of a newcomer's key, and which of `clashes` that gives.
  local function find_clash(key, intent, schedule)
    if entering and entering.has_key and entering.has_key[key] or call('HEXISTS', KEYED, key) == 1 then
      flush()
      local holder = one_message().find_key(key)
      if holder then
        local theirs = holder.details.schedule
        local kind = not theirs and 'single' or theirs == schedule and 'same_series' or 'other_series'
        return holder, clashes()[intent][(holder.due and 'waiting_' or 'leased_') .. kind]
      end
    end
  end

  -- Takes a place in a queue that has a `max_len`, by eviction if it must. Returns whether there is one.
  local function take_place()
    if live >= max_len then
      flush()
      if not look_for_room() then
        -- Expired messages may still take up room, and a healthy one must not be evicted in their place.
        return false
      end
    end
    if live < max_len then
      live = live + 1
      return true
    end
    local oldest = evicts and find_oldest()
    oldest = oldest and one_message().load(oldest)
    if not oldest or oldest.details.schedule then
      return false
    end
    one_message().apply(oldest, { effect = 'end', reason = 'over length' }, now)
    return true
  end

  -- Does to the holder of a key what the clash says. Returns whether the newcomer is to be added.
  local function settle_clash(clash, holder, payload, details, due)
    local one, theirs = one_message(), holder.details
    if clash == 'replace' then
      one.apply(holder, { effect = 'remove', ending = REPLACED }, now)
    elseif clash == 'displace' then
      call('ZREM', SERIES, holder.id)
      theirs.key, theirs.schedule, theirs.left, theirs.start = nil
      one.save_details(holder.id, theirs)
    elseif clash == 'refresh' or clash == 'succeed' then
      call('HSET', PAYLOADS, holder.id, payload)
    end
    if clash == 'succeed' then
      theirs.schedule, theirs.left, theirs.start = details.schedule, details.left, due
      one.save_details(holder.id, theirs)
    end
    return clash == 'replace' or clash == 'displace'
  end

  -- Arguments: the terms and the payload of each message. Returns the id before the first, for the nth
  -- message gets that plus n; and for each that was not simply added, its n, a verdict and the other id.
  -- The verdict is one of `clashes`, or 'full'.
  steps.insert = {
    change = function(at, count)
      count = count / 2
      local before, remarks = take_ids(count), {}
      catch_up(SLICE_PER_INSERT * count)
      if must_wait(count) then
        return BEHIND
      end

      local ARGV, last_terms, intent, due = ARGV
      for n = 1, count do
        local terms, payload = ARGV[at + 2 * n - 2], ARGV[at + 2 * n - 1]
        if terms ~= last_terms then
          local absolute, time
          intent, absolute, time = struct.unpack(TERMS, terms)
          last_terms, due = terms, absolute == 1 and time or after(time)
        end
        local details = #terms > TERMS_LEN and cmsgpack.unpack(string.sub(terms, TERMS_LEN + 1)) or PLAIN
        local holder, verdict
        if details.key then
          holder, verdict = find_clash(details.key, intent, details.schedule)
        end
        if max_len and (not verdict or verdict == 'displace') and not take_place() then
          holder, verdict = nil, 'full'
        end
        if verdict then
          remarks[#remarks + 1] = { n, verdict, holder and holder.id or false }
        end
        if not verdict or holder and settle_clash(verdict, holder, payload, details, due) then
          if details.schedule then
            details.slot, details.left = due, details.left and details.left - 1
          end
          enter(before + n, payload, details, due, now)
        end
      end
      flush()
      return { before, remarks }
    end,
  }

  -- Arguments: the ids of dead letters. Returns what `insert` does, with the verdict 'unknown' where there
  -- is no such letter, and 'behind' once it has copied enough bytes.
  if asked.resend then
    steps.resend = {
      change = function(at, count)
        local before, remarks, ids, all_details, is_taken, bytes = take_ids(count), {}, {}, {}, {}, 0
        catch_up(SLICE_PER_INSERT * count)
        if must_wait(count) then
          return BEHIND
        end
        local stored = call('HMGET', DETAILS, unpack(ARGV, at, at + count - 1))
        for n = 1, count do
          local id, old = ARGV[at + n - 1], unpack_table(stored[n])
          local is_dead = old.reason and not old.ending
          if not is_dead then
            -- It may have died unseen, or be damaged.
            flush()
            one_message().find_id(id)
            is_dead, old = call('ZSCORE', DEAD, id), unpack_table(call('HGET', DETAILS, id))
          end
          if old.key or old.ttl or old.group or old.chain then
            without_damage(old)
          end
          local key, holder, verdict = not old.slot and old.key or nil
          if not is_dead or is_taken[id] then
            verdict = 'unknown'
          elseif bytes >= MAX_STEP_BYTES then
            verdict = BEHIND
          elseif key then
            holder, verdict = find_clash(key, SEND)
          end
          verdict = verdict or max_len and not take_place() and 'full'
          if verdict then
            remarks[#remarks + 1] = { n, verdict, holder and holder.id or false }
          else
            local payload = call('HGET', PAYLOADS, id)
            local new = { resent_from = tonumber(id) }
            if key or old.ttl or old.headers or old.slot or old.group or old.chain then
              new.key, new.ttl, new.headers, new.slot = key, old.ttl, old.headers, old.slot
              new.group, new.chain = old.group, old.chain
            end
            enter(before + n, payload, new, now, now)
            ids[#ids + 1], all_details[#ids + 1], is_taken[id], bytes = id, old, true, bytes + #(payload or '')
          end
        end
        flush()
        if #ids > 0 then
          dead_count = count_dead() - call('ZREM', DEAD, unpack(ids))
          if history_span then
            history().keep(ids, all_details, RESENT, now)
          else
            erase(unpack(ids))
          end
        end
        return { before, remarks }
      end,
    }
  end
end
