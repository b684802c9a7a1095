-- Read a page of all the claims. It writes nothing.
-- KEYS: claims, deadlines
-- ARGV: a cursor, a pattern for the ids, about how many to read
-- Returns {the next cursor, JSON as from find.lua}. redis-py reads one string far faster than many.
local cursor, flat = unpack(redis.call('HSCAN', KEYS[1], ARGV[1], 'MATCH', ARGV[2], 'COUNT', ARGV[3]))
local found = {}
for i = 1, #flat, 2 do
  local left = (tonumber(redis.call('ZSCORE', KEYS[2], flat[i])) or 0) - now
  if left > 0 then found[#found + 1] = {flat[i + 1], left} end
end
return {cursor, cjson.encode(found)}
