-- Runs the steps in ARGV, each given as its name, a count and that many arguments.
--
-- Returns a status, the time in microseconds, and a list: for 'done', a reply or an error for each
-- step; for 'version', the version that was found. A fourth item marks a run whose changes
-- replicas should confirm.
--
-- A client numbers its requests, and sends one again if the reply is lost. Its memo holds what the
-- changes of its latest request returned, so a repeat changes nothing and gets the same answers.

-- GETEX only reads here, but counts as a write. So a replica, whose data may be stale, refuses the
-- whole run, and so does a primary that has too few replicas to take writes.
local memo = redis.pcall('GETEX', MEMO)
if type(memo) == 'table' then
  if string.find(memo.err, 'READONLY') or string.find(memo.err, 'NOREPLICAS') then
    return memo
  end
  memo = call('GET', MEMO)
end
memo = unpack_table(memo)
if (memo.serial or 0) > serial then
  return redis.error_reply('ERR a later request has overtaken this one')
end
local results = memo.serial == serial and memo.results or {}
-- A repeat writes the memo again, because WAIT covers only what its own connection has written.
local changed = memo.serial == serial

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
    -- What the step has left half done must not enter with the next.
    dues = nil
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
return { 'done', micros, replies, changed or nil }
