-- Make sure that a running claim's leases are there, whatever a restart, flush or failover lost.
-- KEYS: claims, deadlines, released, usage, cancels, then (lease, device) pairs
-- ARGV: id, token, ttl in ms, record, the GPUs it counts as, then its share of each device
-- Returns {how many of its devices another token has, who cancelled it or '', and 1 if some
--   other claim has expired unrecorded}.
local claims, deadlines, released, usage, cancels = unpack(KEYS, 1, 5)
local id, token, ttl, record, weight = unpack(ARGV, 1, 5)

if redis.call('EXISTS', released) == 1 then return {0, '', 0} end

local lost = 0
for i = 6, #KEYS, 2 do
  if not hold(KEYS[i], KEYS[i + 1], id, token, ttl, ARGV[3 + i / 2]) then lost = lost + 1 end
end
register(claims, deadlines, id, record, ttl)
if redis.call('HSETNX', usage, id, weight) == 1 then store_use(usage, use_until_now(usage)) end
return {lost, redis.call('HGET', cancels, id) or '', any_lapsed(deadlines)}
