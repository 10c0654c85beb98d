-- The first pass of acquire.lua: exclusive claims on locks that nobody has or waits for. It stands
-- before common.lua and defines no function, because that would cost as much as its work.
do
  -- A lone claim's lock is looked at too, which spares a fence if it is busy.
  local all_clear = call('EXISTS', unpack(KEYS, count > 1 and count + 2 or 2)) == 0
  local ttl, claimant, stamp, tail
  -- Fences compare within a name, and SET NX succeeds once for each, so all can have the same.
  local fence
  -- The locks that have a claim for the second pass, which later claims must not overtake.
  local left

  for i = 1, count do
    local argument, key, reply = ARGV[i + 1], KEYS[i + 1], false
    if #argument > 48 then
      tail, ttl, claimant = nil, match(argument, '^(%d+) 1 %d+ %d (.*)', 49)
    end
    local is_plain = ttl and not (left and left[key])
      and (all_clear or count > 1 and call('EXISTS', KEYS[count + i + 1]) == 0)
    if is_plain then
      if not fence then
        -- As `draw_fence` does, but in text: Lua is slow to write a number.
        local time = call('TIME')
        local micros = #time[2] == 6 and time[1] .. time[2] or string.format('%s%06d', unpack(time))
        local drawn = call('ZADD', KEYS[1], 'GT', 'CH', micros, 'fence') == 1 and micros
          or string.format('%d', call('ZINCRBY', KEYS[1], 1, 'fence'))
        fence, stamp = tonumber(drawn), ' ' .. drawn .. ' ' .. sub(micros, 1, -4) .. ' '
      end
      tail = tail or stamp .. claimant
      reply = call('SET', key, sub(argument, 1, 36) .. tail, 'NX', 'PX', ttl) and fence
    end
    if not reply then
      left = left or {}
      left[key] = true
    elseif count == 1 then
      return reply
    end
    replies[i] = reply
  end
  if not left then return replies end
end
