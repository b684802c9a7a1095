-- Replace a small hash in one step.
-- KEYS: the hash
-- ARGV: (field, value) pairs
local wanted = {}
for i = 1, #ARGV, 2 do
  wanted[ARGV[i]] = true
  redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
end
local flat = redis.call('HGETALL', KEYS[1])
for i = 1, #flat, 2 do
  if not wanted[flat[i]] then redis.call('HDEL', KEYS[1], flat[i]) end
end
return 1
