-- Make sure that a running claim's leases are there, whatever a restart, flush or failover lost.
-- KEYS: the user's account, claims, released, cancels, then (lease, device) pairs
-- ARGV: user, id, token, ttl in ms, record, the GPUs it counts as, then its share of each device
-- Returns {how many of its devices another token has, who cancelled it or '', and 1 if some
--   other claim has expired unrecorded}.
local deadlines, _, _, usage, claims, released, cancels = unpack(KEYS, 1, 7)
local user, id, token, ttl, record, weight = unpack(ARGV, 1, 6)
local account = account_of(user)

if redis.call('EXISTS', released) == 1 then return {0, '', 0} end

local lost = 0
for i = 8, #KEYS, 2 do
  if not hold(KEYS[i], KEYS[i + 1], id, token, ttl, ARGV[3 + i / 2]) then lost = lost + 1 end
end
register(claims, deadlines, id, record, ttl)
if redis.call('HSETNX', usage, id, weight) == 1 then store_use(account, use_until_now(account)) end
return {lost, redis.call('HGET', cancels, id) or '', any_lapsed(deadlines)}
