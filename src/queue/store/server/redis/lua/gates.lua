-- Groups, chains and limits, as in `engine/gates.rs` and `engine/book.rs`.
--
-- A claim parks a due message that must wait, in AT_CHAIN or AT_GROUP. A group's gate is a table with the
-- fields of the engine's, kept in GATES and named in GROUPS. TURNS has those that need a claim: by time,
-- and then by a number of 16 digits before the name. Gates are read once, and written when the step ends.
gates = may_use_format_4 and function()
  local self, lines = {}, make_lines()
  local allowance_of, rested_at, opens_at, note_delivery = make_allowances()

  -- What META has of the engine's book. The first two are text.
  local FIELDS = { 'group_limit', 'review', 'held', 'last_turn', 'plain_turn', 'pace', 'used' }
  local stored_book, book = call('HMGET', META, unpack(FIELDS)), {}
  for n, field in ipairs(FIELDS) do
    book[field] = n <= 2 and stored_book[n] or n > 2 and (tonumber(stored_book[n]) or 0)
    stored_book[n] = book[field]
  end
  local stored_tied = tied

  -- By name. One that does not exist has no `number`. `filed` is its member of TURNS, `turn_number` its
  -- number when it last got a turn, and `is_stored` whether GATES has it.
  local known, changed = {}, {}
  -- The gates that came first in TURNS when it was read, as far as they have not `moved` since; how many
  -- were asked for; and the first of those that have moved.
  local upcoming, next_upcoming, read_count, first_moved = nil, 1, 2, nil
  local has_new_turns = false

  -- A gate is stored as these numbers, with -1 for no turn, and then its own limit.
  local GATE, GATE_LEN = '>ddddddddd', 72

  local function take_in(name, packed)
    local members, leases, parked, held, pace, used, served, number, turn = 0, 0, 0, 0, 0, 0, 0, false, -1
    local is_stored = packed and #packed >= GATE_LEN
    if is_stored then
      members, leases, parked, held, pace, used, served, number, turn = struct.unpack(GATE, packed)
    end
    known[name] = {
      name = name, members = members, leases = leases, parked = parked, held = held, pace = pace, used = used,
      served = served, number = number, turn = turn >= 0 and turn, is_stored = is_stored, is_changed = false,
      limit = is_stored and #packed > GATE_LEN and string.sub(packed, GATE_LEN + 1), moved = false,
      filed = turn >= 0 and format('%016d', number) .. name, turn_number = number,
    }
    return known[name]
  end

  local function gate_of(name)
    return known[name] or take_in(name, call('HGET', GATES, name))
  end

  -- Reads the gates of many messages, or others that name a `group`, with one command.
  local function read_ahead(all_details)
    local names = {}
    for n = 1, #all_details do
      local name = all_details[n].group
      if name and not known[name] then
        names[#names + 1] = name
      end
    end
    local stored = #names > 0 and call('HMGET', GATES, unpack(names))
    for n = 1, #names do
      if not known[names[n]] then
        take_in(names[n], stored[n])
      end
    end
  end

  local function is_before(a, b)
    return not b or a.turn < b.turn or a.turn == b.turn and a.number < b.number
  end

  local function next_number()
    book.last_turn = book.last_turn + 1
    return book.last_turn
  end

  -- A gate, which is made if need be. `settle` must follow.
  local function edit(name)
    local gate = known[name] or gate_of(name)
    gate.number = gate.number or next_number()
    return gate
  end

  local function settle(gate)
    local allowance, is_unused = allowance_of(gate.limit or book.group_limit), gate.members == 0 and not gate.limit
    local turn, held = false, 0
    if gate.parked > 0 then
      local opens = opens_at(allowance, gate.leases, gate)
      turn, held = max(opens, min(gate.served, now)), opens > now and gate.parked or 0
    elseif is_unused and rested_at(allowance, gate) > now then
      turn = rested_at(allowance, gate)
    elseif is_unused then
      gate.number, gate.pace, gate.used, gate.served, gate.leases = false, 0, 0, 0, 0
    end
    if turn and turn < (gate.turn or NEVER) then
      news_due = min(news_due, turn)
    end
    if turn ~= gate.turn or turn and gate.number ~= gate.turn_number then
      gate.turn, gate.turn_number, gate.moved, has_new_turns = turn, gate.number, upcoming or false, true
      if gate == first_moved then
        upcoming, first_moved = nil, nil
      elseif turn and upcoming and is_before(gate, first_moved) then
        first_moved = gate
      end
    end
    book.held, gate.held = book.held + held - gate.held, held
    if not gate.is_changed then
      gate.is_changed, changed[#changed + 1] = true, gate
    end
  end

  local function write_gates()
    local stored, gone, named, filed, unfiled = {}, {}, {}, {}, {}
    for _, gate in ipairs(changed) do
      local name = gate.name
      local member = gate.turn and format('%016d', gate.number) .. name
      if gate.filed and gate.filed ~= member then
        unfiled[#unfiled + 1] = gate.filed
      end
      if member then
        add_pair(filed, format('%d', gate.turn), member)
      end
      if gate.number then
        local packed = struct.pack(GATE, gate.members, gate.leases, gate.parked, gate.held, gate.pace, gate.used,
          gate.served, gate.number, gate.turn or -1)
        add_pair(stored, name, gate.limit and packed .. gate.limit or packed)
        if not gate.is_stored then
          add_pair(named, '0', name)
        end
      elseif gate.is_stored then
        gone[#gone + 1] = name
      end
      gate.filed, gate.is_stored, gate.is_changed = member, gate.number and true, false
    end
    changed, has_new_turns = {}, false
    call_for_all('HDEL', GATES, gone)
    call_for_all('ZREM', GROUPS, gone)
    call_for_all('ZREM', TURNS, unfiled)
    call_for_all('HSET', GATES, stored)
    call_for_all('ZADD', GROUPS, named)
    call_for_all('ZADD', TURNS, filed)
  end

  -- Up to `count` of the gates that have a turn, in order, from a rank.
  local function in_turn(start, count)
    if has_new_turns then
      write_gates()
    end
    local members, found = call('ZRANGE', TURNS, digits(start), digits(start + count - 1)), {}
    for n, member in ipairs(members) do
      found[n] = { group = string.sub(member, 17) }
    end
    read_ahead(found)
    for n, member in ipairs(members) do
      found[n] = known[found[n].group]
      if found[n].filed ~= member then
        -- Somebody has removed its gate by hand.
        call('ZREM', TURNS, member)
        return in_turn(start, count)
      end
    end
    return found
  end

  -- The gate whose turn is first. While gates are served, it reads ever more at a time.
  function self.first_gate()
    while upcoming and upcoming[next_upcoming] and upcoming[next_upcoming].moved == upcoming do
      next_upcoming = next_upcoming + 1
    end
    if not upcoming or next_upcoming > read_count then
      read_count = upcoming and min(4 * read_count, GATE_SLICE) or min(next_upcoming + 1, GATE_SLICE)
      upcoming, next_upcoming, first_moved = in_turn(0, read_count), 1, nil
    end
    local gate = upcoming[next_upcoming]
    return first_moved and is_before(first_moved, gate) and first_moved or gate
  end

  local to_call = {}

  -- Keeps a message's chain and group in step with its move from one set to another. `nil` is none.
  function self.retie(id, details, old_set, old_due, new_set, new_due)
    local joins = (new_set and 1 or 0) - (old_set and 1 or 0)
    tied = tied + joins
    if details.group then
      local gate, was_parked, is_parked = edit(details.group), old_set == AT_GROUP, new_set == AT_GROUP
      if was_parked or is_parked then
        lines.refile(lines.of_group(gate.name), id, was_parked and old_due, is_parked and new_due)
        gate.parked = gate.parked + (is_parked and 1 or 0) - (was_parked and gate.parked > 0 and 1 or 0)
      end
      gate.members = gate.members + (gate.members + joins < 0 and 0 or joins)
      if new_set == LEASED then
        gate.leases, gate.served, gate.number = gate.leases + 1, now, next_number()
        note_delivery(allowance_of(gate.limit or book.group_limit), gate)
      elseif old_set == LEASED and gate.leases > 0 then
        gate.leases = gate.leases - 1
      end
      settle(gate)
    end
    if details.chain then
      -- Its place is its due time, or 0 once it has been delivered.
      local old = old_set and details.place
      local new = new_set and ((new_set == LEASED or details.place == 0) and 0 or max(new_due, 1))
      if old ~= new then
        local line = lines.of_chain(details.chain)
        lines.refile(line, id, old, new)
        details.place = new or old
        to_call[#to_call + 1] = old and new ~= 0 and line or nil
      end
      if new_set == WAITING and details.expires then
        -- Its expiry would free the next.
        news_due = min(news_due, details.expires)
      end
    end
  end

  -- Puts the first message of each chain that has changed back in the due order, if it is parked.
  function self.call_chains()
    local chains, ids, dues, first_due = to_call, {}, {}, NEVER
    to_call = {}
    if #chains == 0 or call('ZCARD', AT_CHAIN) == 0 then
      return
    end
    for _, line in ipairs(chains) do
      ids[#ids + 1] = lines.first(line)
    end
    for n, due in ipairs(#ids > 0 and call('ZMSCORE', AT_CHAIN, unpack(ids)) or ids) do
      if due then
        add_pair(dues, due, ids[n])
        first_due = min(first_due, tonumber(due))
      end
    end
    if #dues > 0 then
      quit(AT_CHAIN, unpack(ids))
      join(WAITING, first_due, unpack(dues))
    end
  end

  -- When the limit on the whole queue lets another message through.
  function self.queue_opens_at(leases)
    return queue_limit and opens_at(allowance_of(queue_limit), leases or call('ZCARD', LEASED), book) or 0
  end

  function self.note_queue_delivery()
    note_delivery(allowance_of(queue_limit), book)
  end

  function self.gate_opens_at(gate)
    return opens_at(allowance_of(gate.limit or book.group_limit), gate.leases, gate)
  end

  -- When a claim next has something to do, but for lapses and expiries.
  function self.next_look()
    local gate = self.first_gate()
    return book.review and now or max(min(first_time(WAITING), gate and gate.turn or NEVER), self.queue_opens_at())
  end

  local has_free_place = false

  function self.note_free_place()
    has_free_place = allowance_of(queue_limit).at_once < NO_LIMIT
  end

  -- Lets a slice of the gates learn of a new limit for all. Returns whether that was all.
  function self.review()
    if book.review then
      write_gates()
      local time, number = string.match(book.review, '(%d+) (%d+)')
      local slice = in_turn(rank_after(TURNS, time or '0', tonumber(number) or 0), GATE_SLICE)
      local last = slice[GATE_SLICE]
      book.review = last and format('%d %d', last.turn, last.number) or false
      for _, gate in ipairs(slice) do
        settle(gate)
      end
    end
    return not book.review
  end

  local function write()
    lines.write()
    if #changed > 0 then
      write_gates()
    end
    if has_free_place then
      has_free_place, news_due = false, min(news_due, self.next_look())
    end
    for n, field in ipairs(FIELDS) do
      local value = book[field]
      if value ~= stored_book[n] then
        stored_book[n] = value
        set_meta(field, value ~= 0 and (type(value) == 'number' and digits(value) or value))
      end
    end
    if tied ~= stored_tied then
      stored_tied = tied
      set_meta('tied', tied > 0 and digits(tied))
    end
  end

  self.book, self.lines, self.next_number, self.write = book, lines, next_number, write
  self.gate_of, self.read_ahead, self.edit, self.settle = gate_of, read_ahead, edit, settle
  after_each_step[#after_each_step + 1] = write
  function gates()
    return self
  end
  return self
end

-- Whether a claim has more to do than to take what is due.
local function has_gates()
  return version == '4' and (tied > 0 or queue_limit or call('ZCARD', TURNS) > 0)
end
