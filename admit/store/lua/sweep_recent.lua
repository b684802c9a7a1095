-- List the sweeps heard from lately. It writes nothing.
-- KEYS: sweeps
-- ARGV: within how many ms, the most to return
-- Returns their ids, the latest first.
return redis.call('ZRANGE', KEYS[1], '+inf', whole(now - ARGV[1]), 'BYSCORE', 'REV', 'LIMIT', 0, ARGV[2])
