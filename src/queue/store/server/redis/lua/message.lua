-- How messages are stored, and how the client is given them. `details.rs` reads and writes the same fields.

-- An earlier release drops the text that it does not know, and keeps any number. So what belongs to a
-- lease is text, and does not outlive it when such a client takes the next; and a failed attempt is a
-- number, its time, whose name tells the rest. `headers` holds all of a message's extras.
local text_details

local function unpack_table(packed)
  if packed then
    local readable, value = pcall(cmsgpack.unpack, packed)
    if readable and type(value) == 'table' then
      return value
    end
  end
  return {}
end

-- Stands for the details of a plain message that has never been delivered, which has none.
local PLAIN = {}

-- A damaged field is left out, or it would fail every step that meets the message.
local function without_damage(details)
  text_details = text_details or {
    key = 'string', error = 'string', reason = 'string', receipt = 'string', lapse = 'string', process = 'string',
    headers = 'string', schedule = 'string', group = 'string', chain = 'string', ending = 'string',
  }
  local type = type
  for name, value in pairs(details) do
    if type(value) ~= (text_details[name] or 'number') then
      details[name] = nil
    end
  end
  return details
end

local function unpack_details(packed)
  return packed and without_damage(unpack_table(packed)) or {}
end

local function erase(...)
  call('HDEL', PAYLOADS, ...)
  call('HDEL', DETAILS, ...)
end

-- Adds a message to a list, as the five items that the client reads. `score` is its due time, the end of its
-- lease or its rank, by the `set` that has it.
local function add_record(found, id, packed, set, score)
  local payload, size = call('HGET', PAYLOADS, id) or '', #found
  bytes_left = bytes_left - #payload - (packed and #packed or 0)
  found[size + 1], found[size + 2], found[size + 3] = id, payload, packed or false
  found[size + 4], found[size + 5] = set == LEASED and 1 or 0, score
  return found
end

-- The sets that have the waiting messages by due time: those in the due order, and those that are parked.
local function waiting_sets()
  return tied > 0 and { WAITING, AT_CHAIN, AT_GROUP } or { WAITING }
end

local function count_live()
  local count = call('ZCARD', WAITING) + call('ZCARD', LEASED)
  return tied > 0 and count + call('ZCARD', AT_CHAIN) + call('ZCARD', AT_GROUP) or count
end
