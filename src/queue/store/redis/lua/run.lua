-- Runs the steps in ARGV, each given as its name, a count and that many arguments.
--
-- Returns a status, the time in microseconds, and a list: for 'done', a reply or an error for each
-- step; for 'version', the version that was found.
--
-- A client numbers its requests, and sends one again if the reply is lost. Its memo holds what the
-- changes of its latest request returned, so a repeat changes nothing and gets the same answers.

local memo = unpack_table(call('GET', MEMO))
if (memo.serial or 0) > serial then
  return redis.error_reply('ERR a later request has overtaken this one')
end
local results = memo.serial == serial and memo.results or {}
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
  local worked, reply = pcall(run, steps[ARGV[at]], n, at + 2, count)
  if worked then
    replies[n] = reply
  else
    replies[n] = { err = type(reply) == 'table' and reply.err or tostring(reply) }
  end
  if buried > 0 then
    pcall(trim_dead, 0)
  end
  at = at + 2 + count
end

write_meta()
if changed then
  -- This fails only on a full server, and only if nothing has been written.
  redis.pcall('SET', MEMO, cmsgpack.pack({ serial = serial, results = results }), 'PX', memo_life)
end
publish_news()
return { 'done', micros, replies }
