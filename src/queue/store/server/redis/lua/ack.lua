-- Ends many messages at once, if they are held. Any other goes through `act`. Arguments: the ids, then the
-- receipts. Returns the number and the result of each of those others, and then the number and the
-- successor of each occurrence.
if asked.ack then
  local function has_sound_names(details)
    return (not details.key or type(details.key) == 'string') and (not details.group or type(details.group) == 'string')
      and (not details.chain or type(details.chain) == 'string')
  end

  steps.ack = {
    change = function(at, count)
      count = count / 2
      local ARGV, last = ARGV, at + count - 1
      local lease_ends = call('ZMSCORE', LEASED, unpack(ARGV, at, last))
      local stored = call('HMGET', DETAILS, unpack(ARGV, at, last))
      local ids, all_details, is_taken, others, followed, bytes, details, lease_end = {}, {}, {}, {}, {}, 0
      for n = 1, count do
        local id = ARGV[at + n - 1]
        -- Messages of one claim mostly have the same details and lease.
        if stored[n] ~= stored[n - 1] then
          -- Checking each field costs as much as unpacking, and of most messages only the names are used.
          details = unpack_table(stored[n])
          if details.left or details.schedule and details.ttl or (details.place or 0) ~= 0 or not has_sound_names(details) then
            without_damage(details)
          end
        end
        lease_end = lease_ends[n] == lease_ends[n - 1] and lease_end or tonumber(lease_ends[n]) or 0
        if details.receipt == ARGV[last + n] and lease_end > now and not is_taken[id] and bytes < MAX_STEP_BYTES then
          ids[#ids + 1], all_details[#ids + 1], is_taken[id] = id, details, true
          local new = details.schedule and successor_of(details, now)
          if new then
            local payload = call('HGET', PAYLOADS, id)
            followed[#followed + 1], bytes = { n, new, payload }, bytes + #(payload or '')
          end
        else
          others[#others + 1] = n
        end
      end
      leave(LEASED, ids, all_details, ACKNOWLEDGED, now)

      local before, successors = #followed > 0 and take_ids(#followed, true), {}
      for i, next in ipairs(followed) do
        add_pair(successors, next[1], enter(before + i, next[3], next[2], now, now))
      end
      flush()
      for i, n in ipairs(others) do
        local rule = { applies_to = 'held', receipt = ARGV[last + n], effect = 'end', ending = ACKNOWLEDGED }
        others[i] = { n, one_message().act(one_message().find_id(ARGV[at + n - 1]), rule) }
      end
      return { others, successors }
    end,
  }
end
