-- Arguments: a count, then the terms and the payload of each message. Terms are packed: whether it
-- replaces, whether the time is absolute, the time or delay, the time to live or -1, and the key.
--
-- Returns the id before the first, for the nth message gets that plus n; and for each message that was
-- not simply added, its n, what happened and the other id concerned.

local TERMS, TERMS_LEN = '>BBdd', 18

steps.insert = {
  change = function(at)
    local count = tonumber(ARGV[at])
    local last_id, live, remarks = reserve_ids(count), count_live(), {}

    -- One command for many messages is several times as fast as one for each.
    local payloads, dues, size, earliest = {}, {}, 0, NEVER
    local function flush()
      if size > 0 then
        note_due(earliest)
        call('HSET', PAYLOADS, unpack(payloads, 1, size))
        call('ZADD', WAITING, unpack(dues, 1, size))
        size = 0
      end
    end

    local ARGV, read_terms = ARGV, struct.unpack
    for n = 1, count do
      local terms = ARGV[at + 2 * n - 1]
      local replace, absolute, time, ttl = read_terms(TERMS, terms)
      local key = #terms > TERMS_LEN and string.sub(terms, TERMS_LEN + 1) or nil
      local verdict, other = admit(key, replace == 1, live, flush)
      if verdict == 'add' then
        live = live + 1
      elseif verdict == 'evict' then
        flush()
        bury_waiting(other, 'over length', now)
      else
        remarks[#remarks + 1] = { n, verdict, other or false }
        if verdict == 'replace' then
          remove_waiting(other)
        end
      end

      if verdict == 'add' or verdict == 'evict' or verdict == 'replace' then
        local id, due = format('%d', last_id + n), absolute == 1 and time or after(time)
        payloads[size + 1], payloads[size + 2] = id, ARGV[at + 2 * n]
        dues[size + 1], dues[size + 2] = format('%d', due), id
        size = size + 2
        if due < earliest then
          earliest = due
        end
        if key or ttl >= 0 then
          ttl = ttl >= 0 and ttl or nil
          local expires = expiry(due, ttl)
          save_details(id, { key = key, ttl = ttl, expires = expires })
          if key then
            call('HSET', KEYED, key, id)
          end
          if expires then
            note_may_die(expires)
            call('ZADD', EXPIRING, digits(expires), id)
          end
        end
        if evicts then
          call('ZADD', BY_AGE, 0, id)
        end
      end
    end
    flush()
    return { last_id, remarks }
  end,
}
