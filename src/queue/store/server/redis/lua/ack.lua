-- Ends many messages at once, if they are held and in no series. Any other goes through `act`. Arguments:
-- the ids, then the receipts. Returns the number and the result of each of those others.
if asked.ack then
  steps.ack = {
    change = function(at, count)
      count = count / 2
      local last = at + count - 1
      local lease_ends = call('ZMSCORE', LEASED, unpack(ARGV, at, last))
      local stored = call('HMGET', DETAILS, unpack(ARGV, at, last))
      local ids, all_details, remarks, details, lease_end = {}, {}, {}
      for n = 1, count do
        local id, receipt = ARGV[at + n - 1], ARGV[last + n]
        -- Messages of one claim mostly have the same details and lease.
        details = stored[n] == stored[n - 1] and details or unpack_table(stored[n])
        lease_end = lease_ends[n] == lease_ends[n - 1] and lease_end or tonumber(lease_ends[n]) or 0
        if details.receipt == receipt and lease_end > now and not details.schedule then
          ids[#ids + 1], all_details[#ids + 1] = id, details
        else
          remarks[#remarks + 1] = { n, one_message().act(one_message().find_id(id), receipt, 'held', 'end') }
        end
      end
      leave(LEASED, ids, all_details)
      return remarks
    end,
  }
end
