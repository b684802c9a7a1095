-- Show a waiter to the fleet and, on any devices given, to waiters from other claim folders.
-- KEYS: claims, deadlines, released, cancels, then (lease, device) pairs
-- ARGV: id, ttl in ms, record, ttl in ms on the devices
-- Returns who cancelled it, or ''.
local claims, deadlines, released, cancels = unpack(KEYS, 1, 4)
local id, ttl, record, device_ttl = unpack(ARGV, 1, 4)

if redis.call('EXISTS', released) == 1 then return '' end

register(claims, deadlines, id, record, ttl)
for i = 5, #KEYS, 2 do
  redis.call('HSET', KEYS[i + 1], id, WAITS .. ' ' .. whole(now + device_ttl) .. ' 0')
  settle(KEYS[i], KEYS[i + 1], '')
end
return redis.call('HGET', cancels, id) or ''
