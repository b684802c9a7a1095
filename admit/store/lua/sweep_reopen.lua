-- Make some failed trials pending again, with all their retries.
-- KEYS: index, meta, trials, returned, failed, runners, deadlines, hosts
-- ARGV: the lowest trial to consider, and the most to change
-- Returns the trials that it changed.
local _, meta, trials, returned, failed, _, _, hosts = unpack(KEYS)

local found = redis.call('ZRANGEBYSCORE', failed, ARGV[1], '+inf', 'LIMIT', 0, ARGV[2])
for _, trial in ipairs(found) do
  local attempt = cjson.decode(redis.call('HGET', trials, trial))
  attempt.state, attempt.failures = 'pending', nil
  redis.call('HSET', trials, trial, cjson.encode(attempt))
  redis.call('ZADD', returned, trial, trial)
  redis.call('ZREM', failed, trial)
  redis.call('HINCRBY', meta, 'failed', -1)
  redis.call('HINCRBY', hosts, 'failed:' .. attempt.host, -1)
end
return found
