-- KEYS: locks. No others are declared, so this works while their slot is being migrated.
-- Argument: "lh1 <owner> <fence> ", then, unless it is that of the one before, the TTL.
-- Reply: 1 if renewed, 0 if not held, 2 if the lock is shared and renew_shared.lua must look.

local values, replies, ttl = call('MGET', unpack(KEYS)), {}, nil
for i = 1, count do
  local head = ARGV[i + 1]
  if string.byte(head, -1) ~= 32 then head, ttl = match(head, '^(.* )(%d+)$') end
  if starts(values[i], head) then
    extend(KEYS[i], ttl)
    replies[i] = 1
  else
    replies[i] = values[i] == SHARED and 2 or 0
  end
end
return replies
