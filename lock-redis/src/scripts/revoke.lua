-- KEYS: counter, locks, ledgers.
-- Argument: a fence, or "all".
-- Reply: 1 if a hold was ended, 0 if there was none, 2 if the holder is foreign.

local function revoke(i)
  local lock = open(KEYS[i + 1], KEYS[count + i + 1])
  return lock.close(lock.revoke(tonumber(ARGV[i + 1])))
end

for i = 1, count do replies[i] = contained(revoke, i) end
return replies
