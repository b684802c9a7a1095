-- Ask for a job to end. If no host has taken it, none will now start it.
-- KEYS: the job, its user's news
-- ARGV: its id, its summary and its hosts as JSON (used if it is not listed), who asks, and 1 to
--       count it as cancelled without waiting for its host
-- Returns 1 if it counts as cancelled now, else 0.
local job, forced = KEYS[1], ARGV[5] == '1'
if redis.call('HSETNX', job, 'progress', 0) == 1 then
  redis.call('HSET', job, 'summary', ARGV[2], 'hosts', ARGV[3])
end
redis.call('HSETNX', job, 'cancelled_by', ARGV[4])
if forced and is_open(job) then redis.call('HDEL', job, 'taker') end
if forced or not redis.call('HGET', job, 'taker') then redis.call('HSET', job, 'written_off', 1) end
announce(job, KEYS[2], ARGV[1])
return redis.call('HGET', job, 'written_off') and 1 or 0
