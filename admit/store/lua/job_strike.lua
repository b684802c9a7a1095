-- Strike off a job's hosts those that have failed to queue it, so that it never waits for their word.
-- One whose reply was lost may have it even so, and from now on can't take it.
-- KEYS: the job, its user's news
-- ARGV: its id, and its summary and its hosts as JSON, both without those hosts
-- Returns 1, or 0 if it is too late to be sure that none of them has taken it.
local job = KEYS[1]
local taker = redis.call('HGET', job, 'taker')
if redis.call('HGET', job, 'sure') ~= epoch() or redis.call('HGET', job, 'progress') ~= '0' then return 0 end
if taker and not is_listed(taker, ARGV[3]) then return 0 end
redis.call('HSET', job, 'summary', ARGV[2], 'hosts', ARGV[3])
announce(job, KEYS[2], ARGV[1])
return 1
