-- The keys, the settings and the clock. The files of this folder are joined into one script, with
-- this one first and `run.lua` last. docs/redis.md describes the keys.

local META, WAITING, LEASED, EXPIRING, BY_AGE, PAYLOADS, DETAILS, KEYED, DEAD, RECEIPT = unpack(KEYS)

local VERSION = '1'
-- A step that returns payloads stops once it has this many bytes of them.
local STEP_BYTES = 16 * 1024 * 1024
local NEVER = 253402300799999

local serial = tonumber(ARGV[1])
local channel = ARGV[2]
local lease = tonumber(ARGV[3])
local max_len = tonumber(ARGV[4])
local evicts = ARGV[5] == '1'
local max_dead = tonumber(ARGV[6])
local lapse_error = ARGV[7]
local lapse_fates = ARGV[8]
local FIRST_STEP = 9

local call, ceil, min, max, tonumber = redis.call, math.ceil, math.min, math.max, tonumber

-- Times are milliseconds since the Unix epoch, on the server's clock.
local clock = call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

-- Lua would write a large number with an exponent.
local format = string.format
local function digits(number)
  return format('%d', number)
end

-- The time `delay` from now, rounded up. No delay at all gives a time that has come.
local function after(delay)
  return delay == 0 and now or min(ceil(micros / 1000 + delay), NEVER)
end

-- The first member of a sorted set and its score, which is NEVER if there is none.
local function head(set)
  local first = call('ZRANGE', set, 0, 0, 'WITHSCORES')
  return first[1], tonumber(first[2]) or NEVER
end

local function first_time(set)
  local _, time = head(set)
  return time
end

-- A step has `change`, `read` or both, and each is given the place of its first argument in ARGV.
-- What `change` returns is kept, so that it never runs twice; `read` makes the reply from that.
local steps = {}
