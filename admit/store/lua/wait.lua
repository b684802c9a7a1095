-- Show a waiter to the fleet and, on any devices given, to waiters from other claim folders.
-- KEYS: claims, deadlines, released, cancels, then (lease, device) pairs
-- ARGV: id, ttl in ms, record, ttl in ms on the devices, and perhaps its user's usage key
-- Returns who cancelled it, or ''. Given that key, it returns {that, the user's `standing`}.
local claims, deadlines, released, cancels = unpack(KEYS, 1, 4)
local id, ttl, record, device_ttl, usage = unpack(ARGV, 1, 5)

local function reply(canceller)
  return usage and {canceller, standing(usage, true)} or canceller
end

if redis.call('EXISTS', released) == 1 then return reply('') end

register(claims, deadlines, id, record, ttl)
for i = 5, #KEYS, 2 do
  redis.call('HSET', KEYS[i + 1], id, WAITS .. ' ' .. whole(now + device_ttl) .. ' 0')
  settle(KEYS[i], KEYS[i + 1], '')
end
return reply(redis.call('HGET', cancels, id) or '')
