-- The keys, the settings and the clock. The files of this folder are joined into one script, after the
-- constants of `script.rs`, with this one first and `run.lua` last. docs/redis-reference.md describes the keys.

local META, WAITING, LEASED, EXPIRING, BY_AGE, PAYLOADS, DETAILS, KEYED, DEAD, SERIES, RETRIED, POSTPONED,
  AT_CHAIN, AT_GROUP, LINES, GATES, GROUPS, TURNS, FINISHED, FINISHED_KEYS, CONSUMERS, MEMO = unpack(KEYS)

local call, ceil, min, max, tonumber = redis.call, math.ceil, math.min, math.max, tonumber

local serial = tonumber(ARGV[1])
-- How many messages the run may add.
local newcomers = tonumber(ARGV[2])
local channel = ARGV[3]
local lease = tonumber(ARGV[4])
local max_len = tonumber(ARGV[5])
local evicts = ARGV[6] == '1'
local given_max_dead, usual_max_dead = ARGV[7], ARGV[8]
-- Whether this client's ladder decides on a lease that does not say what its lapse does.
local judges_old_leases = ARGV[9] == '1'
local ladder_text = ARGV[10]
local memo_life = ARGV[11]
-- The latest run that has leased nothing but what the client has received.
local answered = tonumber(ARGV[12])
-- Whether a newcomer has a group or a chain.
local brings_ties = ARGV[13] == '1'
local FIRST_STEP = 14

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

-- A newcomer's terms are packed: the intent, whether the time is absolute, and the time or delay. Any
-- details follow, in which `left` counts this occurrence too.
local TERMS, TERMS_LEN = '>BBd', 10

-- A memo is the number of its run, a space, and the packed results.
local function serial_of(memo)
  return memo and tonumber(string.match(memo, '^%d+')) or 0
end
