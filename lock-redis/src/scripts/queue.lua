-- The rule of `leasehold_api::state`, for a lock that has waiters or is shared. It adds one thing:
-- a waiter who is listening is handed the lock instead of being told to try again.
--
-- An exclusive hold is the lock's key alone. Everything else is in the ledger, a sorted set whose
-- scores are all zero, so that it is an ordered index and is evicted or migrated whole:
--
--   o<owner> <standing> <until> <number> <limit> <detail> <address> <claimant>   every entry
--   x<until><owner>                       every entry, by when it lapses
--   q<ticket><owner>                      the queue
--   h<until><owner>, l<limit><owner>      occupants: shared holders, and admitted waiters
--
-- The standing is q (queued), a (admitted) or h (holding). A waiter's number and detail are its
-- ticket and TTL; a holder's are its fence and when it was granted. While there are occupants the
-- lock's key holds SHARED, which keeps plain `SET NX` clients out.
--
-- While a slot is being migrated, any call on a missing key fails, even half way through a script.
-- So neither key may vanish before `close`, and nobody is told anything until all is written.

-- Opens a lock and drops what has lapsed. `caller` is an owner who needs no message.
local function open(key, ledger, caller)
  local ANY, NEAR, PLACEHOLDER, format = 99999, 1500, '~', string.format
  read_clock()

  local value = call('MGET', key)[1]
  local occupants = call('ZLEXCOUNT', ledger, '[h', '(i')
  local marked = value == SHARED and occupants > 0
  local left = not marked and call('PTTL', key)
  local taken_until -- set while one holder, ours or foreign, has the key to itself
  local head -- the first of the queue: nil until it is read, false if there is none
  local changed, occupants_changed, stirred, propped_up, freed
  local messages = {}

  local function first(from, to)
    return call('ZRANGE', ledger, from, to, 'BYLEX', 'LIMIT', 0, 1)[1]
  end

  local function last_number(from, to)
    local member = call('ZRANGE', ledger, to, from, 'BYLEX', 'REV', 'LIMIT', 0, 1)[1]
    return member and tonumber(sub(member, 2, -33))
  end

  local function parse(record)
    local owner, standing, lapses, number, limit, detail, address, claimant =
      match(record, '^o(%x+) (%a) (%d+) (%d+) (%d+) (%d+) (%S+) (.*)$')
    if not owner then error('the queue holds an entry in an unknown format', 0) end
    return {
      owner = owner, standing = standing, lapses = tonumber(lapses), number = tonumber(number),
      limit = tonumber(limit), detail = detail, address = address, claimant = claimant,
      record = record,
    }
  end

  local function get(owner)
    local record = first('[o' .. owner, '(o' .. owner .. '!')
    return record and parse(record)
  end

  local function indexed(member)
    return member and (get(sub(member, -32)) or error('the queue has lost an entry', 0))
  end

  local function indexes(entry)
    local owner = entry.owner
    local by_time = format('%015d', entry.lapses) .. owner
    if entry.standing == 'q' then
      return 'x' .. by_time, format('q%015d', entry.number) .. owner
    end
    return 'x' .. by_time, 'h' .. by_time, format('l%05d', entry.limit) .. owner
  end

  local function note(entry, step)
    changed = true
    if entry.standing ~= 'q' then
      occupants, occupants_changed = occupants + step, true
    elseif not head or head.number >= entry.number then
      head = nil
    end
  end

  local function erase(entry)
    propped_up = propped_up or call('ZADD', ledger, '0', PLACEHOLDER)
    call('ZREM', ledger, entry.record, indexes(entry))
    note(entry, -1)
  end

  local function write(entry)
    entry.record = format('o%s %s %d %d %d ', entry.owner, entry.standing, entry.lapses,
      entry.number, entry.limit) .. entry.detail .. ' ' .. entry.address .. ' ' .. entry.claimant
    local a, b, c = indexes(entry)
    if c then
      call('ZADD', ledger, '0', entry.record, '0', a, '0', b, '0', c)
    else
      call('ZADD', ledger, '0', entry.record, '0', a, '0', b)
    end
    note(entry, 1)
  end

  local function front()
    if head == nil then head = indexed(first('[q', '(r')) or false end
    return head
  end

  local function remove(entry)
    stirred = stirred or entry.standing ~= 'q' or front().owner == entry.owner
    erase(entry)
  end

  local function set_expiry(entry, lapses)
    erase(entry)
    entry.lapses = lapses
    write(entry)
  end

  local function fits(limit)
    if taken_until then return false end
    if occupants == 0 then return true end
    local strictest = math.min(limit, tonumber(sub(first('[l', '(m'), 2, 6)))
    return strictest == ANY or occupants < strictest
  end

  local function next_vacancy()
    return taken_until or (occupants > 0 and tonumber(sub(first('[h', '(i'), 2, -33)))
  end

  -- Makes a waiter who has no entry any more into a holder.
  local function grant(entry)
    local fence, ttl = draw_fence(), entry.detail
    if entry.limit == 1 then
      value = format('lh1 %s %d %d ', entry.owner, fence, now) .. entry.claimant
      call('SET', key, value, 'PX', ttl)
      marked, freed, taken_until = false, false, now + ttl
    else
      entry.standing, entry.number, entry.detail, entry.address = 'h', fence, digits(now), '-'
      entry.lapses = now + ttl
      write(entry)
    end
    stirred = true
    return fence
  end

  -- An address is a connection's id (16 digits), an attempt (12), and 1 if it takes a hand-over.
  local function channel(address)
    return sub(ARGV[1], 1, -17) .. sub(address, 1, 16)
  end

  local function tell(address, fence)
    messages[#messages + 1] = { channel(address), sub(address, 17, 28) .. ' ' .. digits(fence) }
  end

  -- Asked beforehand, not read from PUBLISH: a message also reaches other nodes, uncounted.
  local function takes_hand_over(address)
    return sub(address, 29) == '1' and (redis.pcall('PUBSUB', 'NUMSUB', channel(address))[2] or 0) > 0
  end

  local lock = {}

  function lock.admit()
    while not taken_until and front() and fits(head.limit) do
      local entry, address = head, head.address
      remove(entry)
      if entry.owner ~= caller and takes_hand_over(address) then
        tell(address, grant(entry))
      else
        entry.standing = 'a'
        write(entry)
        if entry.owner ~= caller then tell(address, 0) end
      end
    end
  end

  -- Returns a fence, or minus the milliseconds until it is worth trying again, or 0 if unknown.
  function lock.acquire(claim, place)
    if claim.limit == 0 then claim.limit = ANY end
    if starts(value, 'lh1 ' .. caller .. ' ') then
      extend(key, claim.detail)
      return tonumber(match(value, '^%d+', 38))
    end
    lock.admit()
    local known = get(caller)
    if known and known.standing == 'h' then
      set_expiry(known, math.max(known.lapses, now + claim.detail))
      return known.number
    end
    if known and known.standing == 'a' or not known and not front() and fits(claim.limit) then
      if known then
        erase(known)
        claim.limit = known.limit
      end
      return grant(claim)
    end
    if place > 0 then
      claim.standing, claim.lapses = 'q', now + place
      claim.number = known and known.number or (last_number('[q', '(r') or 0) + 1
      if known then erase(known) end
      write(claim)
    end
    local moment = front() and head.owner ~= caller and head.lapses or next_vacancy()
    return moment and moment < math.huge and now - moment - 1 or 0
  end

  function lock.renew(fence, ttl)
    local entry = get(caller)
    if not entry or entry.standing ~= 'h' or entry.number ~= fence then return 0 end
    set_expiry(entry, math.max(entry.lapses, now + ttl))
    return 1
  end

  local function free_key()
    value, taken_until, stirred, freed = false, nil, true, true
    return 1
  end

  function lock.release(keep_for)
    if starts(value, 'lh1 ' .. caller .. ' ') then
      if keep_for == 0 then return free_key() end
      call('PEXPIRE', key, keep_for)
      taken_until, stirred = now + keep_for, true
      return 1
    end
    local entry = get(caller)
    if not entry then return 0 end
    remove(entry)
    if entry.standing ~= 'h' then return 0 end
    if keep_for > 0 then
      entry.lapses = now + keep_for
      write(entry)
    end
    return 1
  end

  -- Ends the grant with this fence or, given nil, all. Returns 2 if a foreign key is in the way.
  function lock.revoke(fence)
    if taken_until then
      local held = value and match(value, '^lh1 %S+ (%d+) ')
      if not held and value ~= SHARED then return fence and 0 or 2 end
      return (not fence or fence == tonumber(held)) and free_key() or 0
    end
    local revoked = 0
    for _, member in ipairs(call('ZRANGE', ledger, '[h', '(i', 'BYLEX')) do
      local entry = indexed(member)
      if entry.standing == 'h' and (not fence or entry.number == fence) then
        remove(entry)
        revoked = 1
      end
    end
    return revoked
  end

  -- Lets the queue move, sets the keys' expiries, and passes `reply` through.
  function lock.close(reply)
    lock.admit()
    -- Waiters ask again every second, so the head might sleep through a vacancy this near.
    if stirred and (next_vacancy() or math.huge) - now < NEAR and front() and head.owner ~= caller then
      tell(head.address, 0)
    end
    if occupants_changed and occupants > 0 then
      call('SET', key, SHARED, 'PXAT', last_number('[h', '(i') + 1)
    elseif freed or marked and occupants == 0 then
      call('DEL', key)
    end
    local latest = changed and last_number('[x', '(y')
    if latest then call('PEXPIREAT', ledger, latest + 1) end
    if propped_up then call('ZREM', ledger, PLACEHOLDER) end
    -- `pcall`, because a user may have no right to channels. Waiters then find out by polling.
    for _, message in ipairs(messages) do redis.pcall('PUBLISH', unpack(message)) end
    return reply
  end

  if not marked then
    -- The key is what excludes others. Occupants of a key that was deleted or replaced are void.
    while occupants > 0 do remove(indexed(first('[h', '(i'))) end
    if left ~= -2 then taken_until = left < 0 and math.huge or now + left end
  end
  repeat
    local lapsed = indexed(first('[x', format('(x%015d', now)))
    if lapsed then remove(lapsed) end
  until not lapsed
  return lock
end
