-- KEYS: counter, locks, ledgers.
-- Argument: the owner (32 digits) and the attempt (12), then, unless they are those of the one
--   before, the terms: "<ttl> <limit, or 0 for none> <place> <1 to take a hand-over> <claimant>".
-- Reply: the fence; or, if busy, minus the milliseconds until it is worth trying again, or 0.

local ttl, limit, place, hand_over, claimant

local function through_queue(key, ledger, owner, attempt)
  local lock = open(key, ledger, owner)
  local address = sub(ARGV[1], -16) .. attempt .. hand_over
  local claim =
    { owner = owner, limit = tonumber(limit), detail = ttl, address = address, claimant = claimant }
  return lock.close(lock.acquire(claim, tonumber(place)))
end

local no_ledgers = call('EXISTS', unpack(KEYS, count + 2)) == 0
-- Fences compare within a name, and SET NX succeeds once for each, so they can all have the same.
local replies, fence, tail = {}, nil, nil
for i = 1, count do
  local argument, key, ledger = ARGV[i + 1], KEYS[i + 1], KEYS[count + i + 1]
  local owner = sub(argument, 1, 32)
  if #argument > 44 then
    ttl, limit, place, hand_over, claimant = match(argument, '^(%d+) (%d+) (%d+) (%d) (.*)$', 45)
    tail = nil
  end
  if limit == '1' and (no_ledgers or count > 1 and call('EXISTS', ledger) == 0) then
    fence = fence or draw_fence()
    tail = tail or string.format(' %d %d ', fence, now) .. claimant
    replies[i] = call('SET', key, 'lh1 ' .. owner .. tail, 'NX', 'PX', ttl) and fence
  end
  replies[i] = replies[i] or contained(through_queue, key, ledger, owner, sub(argument, 33, 44))
end
return replies
