-- Lines: all messages of a chain, and those that are parked at a group, each in the order of a time and
-- then of their ids. LINES has them all, sorted as text: 'c' or 'g', the name's length, the name, the time
-- and the id. Changes are put off until their line is read, or the step ends.
local make_lines = may_use_format_4 and function()
  local self, is_wanted, entries, is_changed = {}, {}, {}, {}

  -- Writing a number is slow, and few differ.
  local function texts_of(form)
    return setmetatable({}, {
      __index = function(texts, number)
        texts[number] = format(form, number)
        return texts[number]
      end,
    })
  end
  local lengths, times = texts_of('%d:'), texts_of('%015d')

  function self.of_chain(name)
    return 'c' .. lengths[#name] .. name
  end

  function self.of_group(name)
    return 'g' .. lengths[#name] .. name
  end

  local function note(line, time, id, wanted)
    local entry = line .. times[time] .. id
    if is_wanted[entry] == nil then
      entries[#entries + 1] = entry
    end
    is_wanted[entry], is_changed[line] = wanted, true
  end

  -- Moves a message from one time to another. `nil` is outside the line.
  function self.refile(line, id, old, new)
    if old then
      note(line, old, id, false)
    end
    if new then
      note(line, new, id, true)
    end
  end

  function self.write()
    if #entries > 0 then
      local added, removed = {}, {}
      for _, entry in ipairs(entries) do
        if is_wanted[entry] then
          add_pair(added, '0', entry)
        else
          removed[#removed + 1] = entry
        end
      end
      is_wanted, entries, is_changed = {}, {}, {}
      call_for_all('ZREM', LINES, removed)
      call_for_all('ZADD', LINES, added)
    end
  end

  -- The id of a line's first message, and its time as text.
  function self.first(line)
    if is_changed[line] then
      self.write()
    end
    -- A colon sorts after all digits.
    local entry = call('ZRANGEBYLEX', LINES, '[' .. line, '(' .. line .. ':', 'LIMIT', '0', '1')[1]
    if entry then
      return string.sub(entry, -16), string.sub(entry, -31, -17)
    end
  end

  return self
end
