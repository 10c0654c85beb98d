-- KEYS: counter, locks, ledgers.
-- Argument: the owner (32 digits) and the attempt (12), then, unless they are those of the one
--   before, the terms: "<ttl> <limit, or 0 for none> <place> <1 to take a hand-over> <claimant>".
-- Reply: the fence; or, if busy, minus the milliseconds until it is worth trying again, or 0.

local ttl, limit, place, hand_over, claimant
-- Fences compare within a name, and SET NX succeeds once for each, so they can all have the same.
local fence, tail

local function set_if_absent(key, argument)
  if not tail then
    fence = fence or draw_fence()
    tail = string.format(' %d %d ', fence, now) .. claimant
  end
  return call('SET', key, 'lh1 ' .. sub(argument, 1, 32) .. tail, 'NX', 'PX', ttl) and fence
end

local function through_queue(key, ledger, argument)
  local plain = limit == '1' and count > 1 and call('EXISTS', ledger) == 0
  if plain and set_if_absent(key, argument) then return fence end
  local owner, address = sub(argument, 1, 32), sub(ARGV[1], -16) .. sub(argument, 33, 44) .. hand_over
  local claim =
    { owner = owner, limit = tonumber(limit), detail = ttl, address = address, claimant = claimant }
  local lock = open(key, ledger, owner)
  return lock.close(lock.acquire(claim, tonumber(place)))
end

local replies, no_ledgers = {}, count > 1 and call('EXISTS', unpack(KEYS, count + 2)) == 0
for i = 1, count do
  local argument, key = ARGV[i + 1], KEYS[i + 1]
  if #argument > 44 then
    ttl, limit, place, hand_over, claimant = match(argument, '^(%d+) (%d+) (%d+) (%d) (.*)$', 45)
    tail = nil
  end
  replies[i] = no_ledgers and limit == '1' and set_if_absent(key, argument)
    or contained(through_queue, key, KEYS[count + i + 1], argument)
end
return replies
