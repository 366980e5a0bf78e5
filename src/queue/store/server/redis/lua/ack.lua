-- The commonest order, to end what the caller holds, for many messages with a few commands. Arguments:
-- the ids, then the receipts. Returns the number and the result of each that was not simply removed.
steps.ack = {
  change = function(at, count)
    count = count / 2
    local last = at + count - 1
    local lease_ends = call('ZMSCORE', LEASED, unpack(ARGV, at, last))
    local packed = call('HMGET', DETAILS, unpack(ARGV, at, last))
    local ids, keys, remarks, details, lease_end = {}, {}, {}
    for n = 1, count do
      local id, receipt = ARGV[at + n - 1], ARGV[last + n]
      -- Messages of one claim mostly have the same details and lease.
      details = packed[n] == packed[n - 1] and details or unpack_table(packed[n])
      lease_end = lease_ends[n] == lease_ends[n - 1] and lease_end or tonumber(lease_ends[n]) or 0
      if details.receipt == receipt and lease_end > now and not details.schedule then
        ids[#ids + 1] = id
        keys[#keys + 1] = type(details.key) == 'string' and details.key or nil
      else
        remarks[#remarks + 1] = { n, one_message().act(one_message().find_id(id), receipt, 'H', 'end') }
      end
    end
    if #ids > 0 then
      leave(LEASED, unpack(ids))
      erase(unpack(ids))
    end
    if #keys > 0 then
      call('HDEL', KEYED, unpack(keys))
    end
    return remarks
  end,
}
