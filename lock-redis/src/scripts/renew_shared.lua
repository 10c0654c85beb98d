-- KEYS: counter, locks, ledgers.
-- Argument: "<owner> <fence> <ttl>".
-- Reply: 1 if renewed, 0 if not held.

local function renew(i)
  local owner, fence, ttl = match(ARGV[i + 1], '^(%x+) (%d+) (%d+)$')
  local lock = open(KEYS[i + 1], KEYS[count + i + 1], owner)
  return lock.close(lock.renew(tonumber(fence), tonumber(ttl)))
end

for i = 1, count do replies[i] = contained(renew, i) end
return replies
