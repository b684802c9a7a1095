-- Read which of a user's jobs have changed. It writes nothing.
-- KEYS: the user's news
-- ARGV: the time in ms from which on, and the most jobs to return
-- Returns the epoch, the time, how many jobs the user has, when the oldest changed, and then in one
-- text the id and the time of each that has changed. A client is slow to parse a long list.
local oldest = redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] or 'inf'
local changed = redis.call('ZRANGEBYSCORE', KEYS[1], ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[2])
return {epoch(), whole(now), redis.call('ZCARD', KEYS[1]), oldest, cjson.encode(changed)}
