-- KEYS: counter, locks, ledgers.
-- Argument: "lh1 <owner> ", then, unless it is that of the one before, keep_for (0 for none).
-- Reply: 1 if a hold was ended, and otherwise 0.

local replies, keep_for = {}, nil

local function head_of(i)
  local argument = ARGV[i + 1]
  if #argument == 37 then return argument end
  keep_for = tonumber(sub(argument, 38))
  return sub(argument, 1, 37)
end

-- Compare and delete, for a run of locks that have no ledger.
local function release_plain(from, to)
  local values, doomed, seen = call('MGET', unpack(KEYS, from + 1, to + 1)), {}, {}
  for i = from, to do
    local key = KEYS[i + 1]
    if not starts(values[i - from + 1], head_of(i)) or seen[key] then
      replies[i] = 0
    elseif keep_for > 0 then
      replies[i] = call('PEXPIRE', key, keep_for)
    else
      replies[i], seen[key], doomed[#doomed + 1] = 1, true, key
    end
  end
  if #doomed > 0 then call('DEL', unpack(doomed)) end
end

local function through_queue(i)
  local lock = open(KEYS[i + 1], KEYS[count + i + 1], sub(head_of(i), 5, 36))
  return lock.close(lock.release(keep_for))
end

if call('EXISTS', unpack(KEYS, count + 2)) == 0 then
  release_plain(1, count)
  return replies
end
for i = 1, count do
  if count > 1 and call('EXISTS', KEYS[count + i + 1]) == 0 then
    release_plain(i, i)
  else
    replies[i] = contained(through_queue, i)
  end
end
return replies
