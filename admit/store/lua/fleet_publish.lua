-- Store a host's readings, and what has been measured of its leases.
-- KEYS: hosts, the host's readings, deadlines, activity
-- ARGV: host, its record, how long a silent host is remembered in ms, then (id, JSON) pairs
-- Returns 1 if some claim has expired unrecorded, else 0.
local hosts, readings, deadlines, activity = unpack(KEYS, 1, 4)
local host, record, remembered = unpack(ARGV, 1, 3)

redis.call('SET', readings, record, 'PX', remembered)
redis.call('ZADD', hosts, whole(now), host)
redis.call('ZREMRANGEBYSCORE', hosts, 0, whole(now - remembered))
redis.call('PEXPIRE', hosts, remembered)
for i = 4, #ARGV, 2 do
  -- Nothing would ever remove the entry of a lease that has just ended.
  if redis.call('ZSCORE', deadlines, ARGV[i]) then redis.call('HSET', activity, ARGV[i], ARGV[i + 1]) end
end
return any_overdue(deadlines)
