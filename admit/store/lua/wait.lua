-- Show a waiter to the fleet and, on any devices given, to waiters from other claim folders.
-- KEYS: the user's account, claims, released, cancels, then (lease, device) pairs
-- ARGV: user, id, ttl in ms, record, ttl in ms on the devices
-- Returns {who cancelled it or '', the user's `standing`}.
local deadlines, _, _, _, claims, released, cancels = unpack(KEYS, 1, 7)
local user, id, ttl, record, device_ttl = unpack(ARGV, 1, 5)

local canceller
if redis.call('EXISTS', released) == 0 then
  register(claims, deadlines, id, record, ttl)
  for i = 8, #KEYS, 2 do
    redis.call('HSET', KEYS[i + 1], id, WAITS .. ' ' .. whole(now + device_ttl) .. ' 0')
    settle(KEYS[i], KEYS[i + 1], '')
  end
  canceller = redis.call('HGET', cancels, id)
end
return {canceller or '', standing(account_of(user), true)}
