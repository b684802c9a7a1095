-- Show a waiter to the fleet and, on any devices given, to waiters from other claim folders.
-- KEYS: the user's account, claims, released, cancels, quota keepers, then (lease, device) pairs
-- ARGV: user, id, ttl in ms, record, ttl in ms on the devices
-- Returns {who cancelled it or '', the user's `standing`}.
local deadlines, _, _, _, claims, released, cancels, keepers = unpack(KEYS, 1, 8)
local user, id, ttl, record, device_ttl = unpack(ARGV, 1, 5)

local canceller
if redis.call('EXISTS', released) == 0 then
  register(claims, deadlines, id, record, ttl)
  for i = 9, #KEYS, 2 do
    redis.call('HSET', KEYS[i + 1], id, WAITS .. ' ' .. whole(now + device_ttl) .. ' 0')
    settle(KEYS[i], KEYS[i + 1], '')
  end
  local gpus = quota_kept_by(record)
  if gpus > 0 and gpus > quota_kept_by(quota_keeper(keepers, claims, deadlines, user)) then
    redis.call('HSET', keepers, user, id)
    redis.call('PEXPIRE', keepers, whole(RECORDS_LAST_MS))
  end
  canceller = redis.call('HGET', cancels, id)
end
return {canceller or '', standing(account_of(user), true)}
