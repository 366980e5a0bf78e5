-- How messages are stored, and how the client is given them.

-- A client of layout 1 drops the text that it does not know. So `receipt` and `lapse` are text, and
-- do not outlive their lease when such a client takes the next. `headers` holds all of a message's
-- extras, which nothing here looks into.
local TEXT_DETAILS = { key = true, error = true, reason = true, receipt = true, lapse = true, headers = true, schedule = true }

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
local function unpack_details(packed)
  local details = unpack_table(packed)
  for name, value in pairs(details) do
    if type(value) ~= (TEXT_DETAILS[name] and 'string' or 'number') then
      details[name] = nil
    end
  end
  return details
end

local function erase(...)
  call('HDEL', PAYLOADS, ...)
  call('HDEL', DETAILS, ...)
end

-- A message as the client reads it. Most have no notes.
local function record(id, due, lease_end, details, payload)
  payload = payload or call('HGET', PAYLOADS, id) or ''
  bytes_left = bytes_left - #payload
  local d = details
  local notes = (d.key or d.error or d.headers or d.slot or d.schedule) and {
    d.key or false, d.error or false, d.headers or false, d.slot or false,
    d.schedule or false, d.left or false, d.ended or false, d.start or false, d.ttl or false,
  }
  return { id, due or d.due or 0, d.attempts or 0, payload, lease_end or false, notes or false }
end
