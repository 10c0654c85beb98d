-- The short path of release.lua, for one exclusive hold that ends now with nobody waiting. It
-- stands before the other files for the reason that acquire_one.lua gives.
if #ARGV == 2 and string.sub(ARGV[2], 38) == '0' and redis.call('EXISTS', KEYS[3]) == 0 then
  local value = redis.call('MGET', KEYS[2])[1]
  if value and string.sub(value, 1, 37) == string.sub(ARGV[2], 1, 37) then
    return { redis.call('DEL', KEYS[2]) }
  end
end
