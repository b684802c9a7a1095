-- Show that a runner is alive, and tell it what is new.
-- KEYS: runners, its user's news, the questions for its host
-- ARGV: its id, its notice, and the time in ms of its last beat ('' for none)
-- Returns the time, 1 if Redis has kept everything since that beat and else 0, the ids of the jobs
-- that have changed since, and some ids that its host is asked about.
local current = epoch()
local before, was = string.match(redis.call('HGET', KEYS[1], ARGV[1]) or '', '^(%d+) (%w+) ')
local unbroken = was == current and ARGV[3] ~= '' and tonumber(before) >= tonumber(ARGV[3])
redis.call('HSET', KEYS[1], ARGV[1], whole(now) .. ' ' .. current .. ' ' .. ARGV[2])
local changed = unbroken and redis.call('ZRANGEBYSCORE', KEYS[2], ARGV[3], '+inf') or {}
return {whole(now), unbroken and 1 or 0, changed, redis.call('ZRANGE', KEYS[3], 0, 999)}
