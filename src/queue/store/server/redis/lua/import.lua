-- Arguments: the memento that is expected; 1 to replace it, and with what; then the details and the payload
-- of each message. Returns the memento, and the holder of a key that is taken.
if asked.import then
  local function is_turn_free(chain)
    local lines = gates().lines
    local _, place = lines.first(lines.of_chain(chain))
    return tonumber(place) ~= 0
  end

  steps.import = {
    change = function(at, count)
      local memento = call('HGET', META, 'memento') or ''
      if memento ~= ARGV[at] then
        return { memento, false }
      end
      local all_details = {}
      for n = 1, (count - 3) / 2 do
        local details = cmsgpack.unpack(ARGV[at + 1 + 2 * n])
        local holder = details.key and not details.reason and one_message().find_key(details.key)
        if holder then
          return { memento, holder.id }
        end
        all_details[n] = details
      end

      local before = #all_details > 0 and take_ids(#all_details)
      for n, details in ipairs(all_details) do
        local id, payload = digits(before + n), ARGV[at + 2 + 2 * n]
        if details.reason then
          -- An earlier release would resend it without these.
          if details.group or details.chain or details.headers then
            use_format((details.group or details.chain) and '4' or '3')
          end
          call('HSET', PAYLOADS, id, payload)
          add_dead(id, details)
        else
          if details.first_due then
            call('ZADD', details.failed and RETRIED or POSTPONED, digits(details.first_due), id)
            details.place = details.chain and is_turn_free(details.chain) and 0 or nil
          end
          enter(before + n, payload, details, details.due, details.sent, details.expires)
        end
      end
      flush()

      if ARGV[at + 1] == '1' then
        memento = ARGV[at + 2]
        if memento == '' then
          call('HDEL', META, 'memento')
        else
          call('HSET', META, 'memento', memento)
        end
      end
      return { memento, false }
    end,
  }
end
