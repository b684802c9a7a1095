-- Lease all of a claim's devices, or none.
-- KEYS: the user's account, claims, released, cancels, the host's drains, then (lease, device) pairs
-- ARGV: user, id, token, ttl in ms, record, the GPUs it counts as, the `rules` of its last look if
--       it has not looked since (else ''), then for each device the bytes of its share (0 for no
--       share) and the bytes that all shares may have
-- Returns 'ok', or why not: 'released', 'quota', 'stale' (it must look), or 'taken N' or 'full N'
--   for device number N.
local deadlines, policy, _, usage, claims, released, _, drains = unpack(KEYS, 1, 8)
local user, id, token, ttl, record, weight, rules = unpack(ARGV, 1, 7)
local account = account_of(user)

if redis.call('EXISTS', released) == 1 then return 'released' end

if rules ~= '' then
  if rules ~= digest_of_rules(redis.call('HGETALL', policy), redis.call('HVALS', drains)) then return 'stale' end
  for i = 10, #KEYS, 2 do
    for _, entry in ipairs((entries_of(KEYS[i]))) do
      if entry.id ~= id then return 'stale' end -- someone holds it, or waits for it
    end
  end
end

for i = 9, #KEYS, 2 do
  local owner = redis.call('GET', KEYS[i])
  if owner and owner ~= token then return 'taken ' .. whole((i - 9) / 2) end
  local bytes, capacity = tonumber(ARGV[i - 1]), tonumber(ARGV[i])
  if bytes > 0 then
    for _, entry in ipairs((entries_of(KEYS[i + 1]))) do
      if entry.id ~= id then bytes = bytes + entry.bytes end
    end
    if bytes > capacity then return 'full ' .. whole((i - 9) / 2) end
  end
end

local use, held = use_until_now(account, id)
local limit = redis.call('HGET', policy, 'max_gpus:' .. user) or redis.call('HGET', policy, 'max_gpus')
if tonumber(limit) and tonumber(weight) > 0 and held + weight > limit + 1e-6 then return 'quota' end

for i = 9, #KEYS, 2 do hold(KEYS[i], KEYS[i + 1], id, token, ttl, ARGV[i - 1]) end
register(claims, deadlines, id, record, ttl)
redis.call('HSET', usage, id, weight)
store_use(account, use, held + weight)
return 'ok'
