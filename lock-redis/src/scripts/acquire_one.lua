-- The short path of acquire.lua, for one exclusive claim on a lock that nobody has or waits for.
-- It stands before the other files, because merely defining their functions costs as much again.
if #ARGV == 2 then
  local call, argument = redis.call, ARGV[2]
  local ttl, claimant = string.match(argument, '^(%d+) 1 %d+ %d (.*)', 45)
  if ttl and call('EXISTS', KEYS[2], KEYS[3]) == 0 then
    local time = call('TIME')
    local fence = #time[2] == 6 and time[1] .. time[2] or string.format('%s%06d', unpack(time))
    if call('ZADD', KEYS[1], 'GT', 'CH', fence, 'fence') == 1 then
      local owner, since = string.sub(argument, 1, 32), string.sub(fence, 1, -4)
      call('SET', KEYS[2], 'lh1 ' .. owner .. ' ' .. fence .. ' ' .. since .. ' ' .. claimant, 'NX', 'PX', ttl)
      return { tonumber(fence) }
    end
  end
end
