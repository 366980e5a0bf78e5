-- Runs the steps in ARGV, each given as its name, a count and that many arguments.
--
-- Returns a status, the time in microseconds, and a list: for 'done', a reply or an error for each
-- step; for 'behind', what `catch_up` asks; for 'version', the version that was found.
--
-- A client numbers its requests, and sends one again if the reply is lost. Its receipt holds what the
-- changes of its latest request returned, so a repeat changes nothing and gets the same answers.

local RECEIPT_LIFE = 60000

local version = call('HGET', META, 'version')
if version and version ~= VERSION then
  return { 'version', micros, { version } }
end

local receipt = unpack_details(call('GET', RECEIPT))
if (receipt.serial or 0) > serial then
  return redis.error_reply('ERR a later request has overtaken this one')
end
local results = receipt.serial == serial and receipt.results or {}

local unknown_fates = catch_up()
if unknown_fates then
  publish_news()
  return { 'behind', micros, unknown_fates }
end

local changed = false

local function run(step, n, at, count)
  if step.change and results[n] == nil then
    results[n] = step.change(at, count)
    changed = changed or results[n] ~= nil
  end
  return step.read and step.read(at, results[n]) or results[n]
end

local replies, at = {}, FIRST_STEP
while ARGV[at] do
  local n, count = #replies + 1, tonumber(ARGV[at + 1])
  forget_first_times()
  local worked, reply = pcall(run, steps[ARGV[at]], n, at + 2, count)
  if worked then
    replies[n] = reply
  else
    replies[n] = { err = type(reply) == 'table' and reply.err or tostring(reply) }
  end
  at = at + 2 + count
end

if changed then
  -- This fails only on a full server, and only if nothing has been written.
  redis.pcall('SET', RECEIPT, cmsgpack.pack({ serial = serial, results = results }), 'PX', RECEIPT_LIFE)
end
publish_news()
return { 'done', micros, replies }
