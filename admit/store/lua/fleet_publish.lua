-- Store a host's readings, and what has been measured of its leases.
-- KEYS: hosts, the host's readings, deadlines, activity, the host's publisher
-- ARGV: host, its record, how long a silent host is remembered in ms, its GPUs' UUIDs joined by
--       spaces, how long the readings are fresh in ms, then (id, JSON) pairs
-- Returns -1 if another machine is publishing under this name. Else 1 if some claim has expired
--   unrecorded, or 0.
local hosts, readings, deadlines, activity, publisher = unpack(KEYS, 1, 5)
local host, record, remembered, gpus, fresh = unpack(ARGV, 1, 5)

if gpus ~= '' then
  local theirs, shared = redis.call('GET', publisher), false
  for gpu in string.gmatch(gpus, '%S+') do
    shared = shared or not theirs or string.find(theirs, gpu, 1, true)
  end
  if not shared then return -1 end
  redis.call('SET', publisher, gpus, 'PX', fresh)
end
redis.call('SET', readings, record, 'PX', remembered)
redis.call('ZADD', hosts, whole(now), host)
redis.call('ZREMRANGEBYSCORE', hosts, 0, whole(now - remembered))
redis.call('PEXPIRE', hosts, remembered)
for i = 6, #ARGV, 2 do
  -- Skip a lease that has just ended, since nothing would ever remove its entry.
  if redis.call('ZSCORE', deadlines, ARGV[i]) then redis.call('HSET', activity, ARGV[i], ARGV[i + 1]) end
end
return any_lapsed(deadlines)
