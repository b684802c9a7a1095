-- Add entries to the stream of one restore, unless an earlier call has.
-- KEYS: the stream, the history's `restored`
-- ARGV: for each entry its id, how many words follow, and those: (field, value) pairs
if #redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', 1) > 0 then return 0 end
redis.call('ZADD', KEYS[2], 'NX', whole(now), KEYS[1])
local at = 1
while ARGV[at] do
  local last = at + 1 + ARGV[at + 1]
  redis.call('XADD', KEYS[1], ARGV[at], unpack(ARGV, at + 2, last))
  at = last + 1
end
return 1
