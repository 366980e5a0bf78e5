-- The part of a claim that leases in a queue that has gates, as in `engine/gates.rs`. `claim` has the
-- functions of `claim.lua` that it needs.
local claim_through_gates
if asked.claim and may_use_format_4 then
  function claim_through_gates(most, claim)
    local all = gates()
    local book, lines = all.book, all.lines
    local leases, count = queue_limit and call('ZCARD', LEASED) or 0, 0
    -- What is left for this claim to do.
    local parks, pass_overs = MAX_BATCH, SLICE
    -- For each set to park in, the scores and ids that are yet to be written; and those ids.
    local parked, lifted = { [AT_CHAIN] = {}, [AT_GROUP] = {} }, {}
    -- The details of the messages that it has parked.
    local details_of = {}
    -- The chains in which a message is known to have the turn, and which need not be read again.
    local has_turn = {}

    local function write()
      claim.write_leases()
      if #lifted > 0 then
        quit(WAITING, unpack(lifted))
        for set, entries in pairs(parked) do
          call_for_all('ZADD', set, entries)
          first_times[set], parked[set] = nil, {}
        end
        lifted = {}
      end
    end

    local function park(id, details, due, score, set)
      parks, lifted[#lifted + 1], details_of[id] = parks - 1, id, details
      add_pair(parked[set], score, id)
      all.retie(id, details, WAITING, due, set, due)
    end

    local function pass_over(set, id, details, due)
      write()
      claim.pass_over(set, id, details, due)
      pass_overs, has_turn = pass_overs - 1, {}
    end

    local function lease(set, id, details, due)
      local payload = call('HGET', PAYLOADS, id)
      if not payload then
        return pass_over(set, id, details, due)
      end
      claim.mark_as_leased(details, due)
      if details.group or details.chain then
        all.retie(id, details, set, due, LEASED, due)
      end
      if details.chain then
        has_turn[details.chain] = true
      end
      claim.hand_out(set, id, payload, cmsgpack.pack(details))
      leases, count = leases + 1, count + 1
      if queue_limit then
        all.note_queue_delivery()
      end
    end

    local function is_first_in_chain(id, details)
      if not details.chain or details.place == 0 then
        return true
      elseif has_turn[details.chain] then
        return false
      end
      local line = lines.of_chain(details.chain)
      local first, place = lines.first(line)
      while first and first ~= id and not one_message().locate(first) do
        -- A message with damaged details cannot leave its line.
        lines.refile(line, first, tonumber(place))
        first, place = lines.first(line)
      end
      has_turn[details.chain] = first ~= id and tonumber(place) == 0
      return not first or first == id
    end

    -- Decides on the first message in the due order. `gate` is the first that could be served.
    local function sort(id, details, due, gate)
      if not is_first_in_chain(id, details) then
        return AT_CHAIN
      end
      local own = details.group and all.gate_of(details.group)
      if not own or not own.number then
        if gate and gate.number < book.plain_turn then
          return 'after the gate'
        end
        book.plain_turn = all.next_number()
        return 'next'
      end
      -- If it was due at its group's last turn, then the groups behind it come first.
      if own.parked > 0 or own.served >= due and own.used > 0 or all.gate_opens_at(own) > now then
        return AT_GROUP
      end
      return gate and gate.turn < due and 'after the gate' or 'next'
    end

    -- Gives a gate its turn.
    local function serve(gate)
      local is_open, line, id, due = gate.parked > 0 and all.gate_opens_at(gate) <= now
      if is_open then
        line = lines.of_group(gate.name)
        id, due = lines.first(line)
      end
      if not id then
        -- Its turn came by an earlier limit, or it is time to forget it.
        gate.parked, parks = is_open and 0 or gate.parked, parks - 1
        pass_overs = pass_overs - (parks <= 0 and 1 or 0)
        return all.settle(gate)
      end
      if #lifted > 0 then
        write()
      end
      due = tonumber(due)
      local details = details_of[id] or unpack_details(call('HGET', DETAILS, id))
      if details.group ~= gate.name then
        -- Its details are damaged, and it goes on as a message of no group.
        all.retie(id, { group = gate.name }, AT_GROUP, due)
        if call('ZREM', AT_GROUP, id) == 1 then
          join(WAITING, due, digits(due), id)
        end
        pass_overs = pass_overs - 1
      elseif not claim.may_be_leased(details) then
        pass_over(AT_GROUP, id, details, due)
      elseif not is_first_in_chain(id, details) then
        quit(AT_GROUP, id)
        call('ZADD', AT_CHAIN, digits(due), id)
        all.retie(id, details, AT_GROUP, due, AT_CHAIN, due)
        first_times[AT_CHAIN], parks, pass_overs = nil, parks - 1, pass_overs - 1
      else
        lease(AT_GROUP, id, details, due)
      end
    end

    all.review()
    local ids, ready, all_details, n, may_have_more, score, due = {}, nil, nil, 1, true
    while count < most and bytes_left > 0 and pass_overs > 0 and all.queue_opens_at(leases) <= now do
      if not ids[n] and may_have_more and parks > 0 then
        write()
        -- While it parks a backlog, it reads ever more at a time.
        ids, ready, all_details = claim.first_due(digits(min(max(most - count, MAX_BATCH - parks), parks)))
        n, may_have_more = 1, #ids > 0
        for i = 1, #ids do
          all_details[i] = unpack_details(all_details[i])
        end
        all.read_ahead(all_details or ids)
      end
      local id, gate = parks > 0 and ids[n], all.first_gate()
      gate = gate and gate.turn <= now and gate
      if not id and not gate then
        break
      end
      local details = id and all_details[n]
      if id and ready[2 * n] ~= score then
        score, due = ready[2 * n], tonumber(ready[2 * n])
      end
      local verdict = not id and 'after the gate' or claim.may_be_leased(details) and sort(id, details, due, gate)
      if verdict == 'after the gate' then
        serve(gate)
      else
        n = n + 1
        if verdict == 'next' then
          lease(WAITING, id, details, due)
        elseif verdict then
          park(id, details, due, score, verdict)
        else
          pass_over(WAITING, id, details, due)
          may_have_more = true
        end
      end
    end
    write()
  end
end
