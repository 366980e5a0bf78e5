-- Runs the steps in ARGV, each given as its name, a count and that many arguments.
--
-- Returns a status, the time in microseconds, and a list: for 'done', a reply or an error for each
-- step; for 'version', the version that was found. Then come `dated_after` and the notices. A sixth item
-- marks a run whose changes replicas should confirm.
--
-- A client numbers its requests, and sends one again if the reply is lost. Its memo holds what the
-- changes of its latest request returned, so a repeat changes nothing and gets the same answers.

-- GETEX only reads here, but counts as a write. So a replica, whose data may be stale, refuses the
-- whole run, as does a primary with too few replicas; and a full server refuses nothing after it.
local memo = redis.pcall('GETEX', MEMO)
if type(memo) == 'table' then
  if string.find(memo.err, 'READONLY') or string.find(memo.err, 'NOREPLICAS') then
    return memo
  end
  memo = call('GET', MEMO)
end
local memo_serial, results = serial_of(memo), {}
if memo_serial > serial then
  return redis.error_reply('ERR a later request has overtaken this one')
end
-- The results of a run whose reply the client has not had.
local unanswered = (memo_serial > answered or memo_serial == serial) and unpack_table(string.match(memo, ' (.*)'))
if memo_serial == serial then
  results = unanswered
end
-- A repeat writes the memo again, because WAIT covers only what its own connection has written.
-- After an unanswered run it is written too, so that this run overtakes that one if it is yet to arrive.
local changed = memo_serial == serial or answered < serial - 1

local function finish_step()
  for _, write in ipairs(after_each_step) do
    write()
  end
  if buried > 0 then
    trim_dead(0)
  end
end

-- Leases whose reply was lost must cost no attempt. A repeat renews them, and a later run gives them back.
if memo_serial > answered and unanswered.claim then
  local one, ids, _, receipt = one_message(), unpack(unanswered[unanswered.claim])
  for _, id in ipairs(ids) do
    local message = one.load(id)
    if message and message.lease_end and message.details.receipt == receipt then
      if memo_serial == serial then
        one.apply(message, { effect = 'hold', time = after(lease) }, now)
      else
        one.apply(message, { effect = 'refund' }, now)
      end
    end
  end
  finish_step()
end

local function run(step, n, at, count)
  if step.change and results[n] == nil then
    results[n] = step.change(at, count)
    changed = changed or results[n] ~= nil
  end
  return step.read and step.read(at, results[n], count) or results[n]
end

local replies, at = {}, FIRST_STEP
while ARGV[at] do
  local n, count = #replies + 1, tonumber(ARGV[at + 1])
  local worked, reply = pcall(run, steps[ARGV[at]], n, at + 2, count)
  if worked then
    replies[n] = reply
    if ARGV[at] == 'claim' and results[n] then
      results.claim = n
    end
  else
    -- What the step has left half done must not enter with the next.
    entering = nil
    replies[n] = { err = type(reply) == 'table' and reply.err or tostring(reply) }
  end
  if buried > 0 or after_each_step[1] then
    pcall(finish_step)
  end
  at = at + 2 + count
end

write_meta()
if changed then
  redis.pcall('SET', MEMO, ARGV[1] .. ' ' .. cmsgpack.pack(results), 'PX', memo_life)
end
publish_news()
return { 'done', micros, replies, dated_after, notices or false, changed or nil }
