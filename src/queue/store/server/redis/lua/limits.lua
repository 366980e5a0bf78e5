-- Setting limits, and listing groups.
if asked.limit or asked.groups then
  -- Arguments: 'queue', 'groups' or 'group'; the group's name; and the limit, which is empty for none.
  steps.limit = {
    change = function(at)
      local scope, limit, all = ARGV[at], ARGV[at + 2] ~= '' and ARGV[at + 2], gates()
      if limit then
        use_format('4')
      end
      if scope == 'queue' then
        queue_limit = limit
        set_meta('limit', limit)
      elseif scope == 'group' then
        local gate = all.edit(ARGV[at + 1])
        gate.limit = limit
        all.settle(gate)
      elseif all.book.group_limit ~= limit then
        all.book.group_limit, all.book.review = limit, '0 0'
      end
      all.review()
      news_due = 0
      return 1
    end,
  }

  -- Arguments: where to start, as `ZRANGEBYLEX` takes it, and a limit. Returns each group's name, members,
  -- leases and own limit; whether more follow; and the limit for all.
  steps.groups = {
    read = function(at)
      if not is_caught_up() then
        return BEHIND
      end
      local all, limit, found = gates(), tonumber(ARGV[at + 1]), {}
      all.write()
      local names = call('ZRANGEBYLEX', GROUPS, ARGV[at], '+', 'LIMIT', 0, limit + 1)
      for n = 1, min(#names, limit) do
        local gate = all.gate_of(names[n])
        found[n] = { gate.name, gate.members, gate.leases, gate.limit }
      end
      return { found, #names > limit and 1 or 0, all.book.group_limit }
    end,
  }
end
