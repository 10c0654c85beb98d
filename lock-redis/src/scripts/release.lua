-- KEYS: counter, locks, ledgers.
-- Argument: "lh1 <owner> ", then, unless it is that of the one before, keep_for (0 for none).
-- Reply: 1 if a hold was ended, and otherwise 0.

local keep_for

local function read_terms(argument)
  keep_for = tonumber(sub(argument, 38))
  return sub(argument, 1, 37)
end

-- Compare and delete, for a run of locks that have no ledger. Returns their replies.
local function release_plain(from, to)
  local replies, doomed, deletions = call('MGET', unpack(KEYS, from + 1, to + 1)), {}, 0
  for i = 1, #replies do
    local value, key, head = replies[i], KEYS[from + i], ARGV[from + i]
    if #head > 37 then head = read_terms(head) end
    if not value or find(value, head, 1, true) ~= 1 then
      replies[i] = 0
    elseif keep_for > 0 then
      replies[i] = call('PEXPIRE', key, keep_for)
    else
      deletions = deletions + 1
      replies[i], doomed[deletions] = 1, key
    end
  end
  if deletions > 0 and call('DEL', unpack(doomed)) < deletions then
    -- A release was repeated within the batch, and only the first ended the hold.
    local ended = {}
    for i = 1, #replies do
      local key = KEYS[from + i]
      if ended[key] then replies[i] = 0 else ended[key] = replies[i] == 1 end
    end
  end
  return replies
end

local function release(i)
  local ledger = KEYS[count + i + 1]
  if #ARGV[i + 1] > 37 then read_terms(ARGV[i + 1]) end
  if count > 1 and call('EXISTS', ledger) == 0 then return release_plain(i, i)[1] end
  local lock = open(KEYS[i + 1], ledger, sub(ARGV[i + 1], 5, 36))
  return lock.close(lock.release(keep_for))
end

if count > 1 and call('EXISTS', unpack(KEYS, count + 2)) == 0 then return release_plain(1, count) end
local replies = {}
for i = 1, count do replies[i] = contained(release, i) end
return replies
