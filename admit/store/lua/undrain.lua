-- End a drain, and keep its id so that no host's copy brings it back.
-- KEYS: the host's drains, undrained, history, policy
-- ARGV: id, the act as JSON
redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, whole(now - RECORDS_LAST_MS))
if redis.call('ZADD', KEYS[2], 'NX', whole(now), ARGV[1]) == 1 then remember(KEYS[3], KEYS[4], 'act', ARGV[2]) end
return 1
