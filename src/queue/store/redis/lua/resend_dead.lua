-- Argument: an id. Returns 'sent' and the new id, 'unknown', or a refusal and the id concerned.

steps.resend_dead = {
  change = function(at)
    local old = ARGV[at]
    if not call('ZSCORE', DEAD, old) then
      return { 'unknown', false }
    end
    local details = load_details(old)
    local verdict, other = admit(details.key, false, count_live())
    if verdict ~= 'add' and verdict ~= 'evict' then
      return { verdict, other or false }
    end

    local id, payload = digits(reserve_ids(1) + 1), call('HGET', PAYLOADS, old)
    call('ZREM', DEAD, old)
    erase(old)
    if verdict == 'evict' then
      bury_waiting(other, 'over length', now)
    end
    if payload then
      call('HSET', PAYLOADS, id, payload)
    end
    if details.key then
      call('HSET', KEYED, details.key, id)
    end
    start_waiting(id, now, { key = details.key, ttl = details.ttl, expires = expiry(now, details.ttl) })
    return { 'sent', id }
  end,
}
