-- Tell the runners that have joined so far to stop. One that joins later resumes the sweep.
-- KEYS: meta
-- ARGV: who asks
if redis.call('EXISTS', KEYS[1]) == 0 then return 0 end
local joined_at = tonumber(redis.call('HGET', KEYS[1], 'joined_at')) or 0
redis.call('HSET', KEYS[1], 'cancelled_at', whole(math.max(now, joined_at + 1)), 'cancelled_by', ARGV[1])
return 1
