-- Find the bookings whose next step is due. It writes nothing.
-- KEYS: calendar, its steps
-- ARGV: the most to return
-- Returns {id, record or '', the step's time in ms} for each.
local flat, found = redis.call('ZRANGEBYSCORE', KEYS[2], 0, whole(now), 'WITHSCORES', 'LIMIT', 0, ARGV[1]), {}
for i = 1, #flat, 2 do
  found[#found + 1] = {flat[i], redis.call('HGET', KEYS[1], flat[i]) or '', flat[i + 1]}
end
return found
