-- Names the commands that the other scripts need and this user may not run. A refusal inside a
-- script would not say which command it was, and could come half way through a change.
--
-- ARGV: a lock's key.
-- Reply: an array of command names.

local key, refused = ARGV[1], {}
for _, command in ipairs({
  { 'time' }, { 'exists', key }, { 'mget', key }, { 'set', key, '' }, { 'del', key },
  { 'pttl', key }, { 'pexpire', key, '1' }, { 'pexpireat', key, '1' }, { 'pexpiretime', key },
  { 'zadd', key, '0', '' }, { 'zincrby', key, '1', '' }, { 'zrem', key, '' },
  { 'zrange', key, '0', '0' }, { 'zlexcount', key, '-', '+' },
  { 'evalsha', '', '0' },
}) do
  if not redis.acl_check_cmd(unpack(command)) then refused[#refused + 1] = command[1] end
end
return refused
