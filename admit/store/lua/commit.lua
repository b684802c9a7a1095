-- Lease all of a claim's devices, or none.
-- KEYS: claims, deadlines, released, usage, policy, then (lease, device) pairs
-- ARGV: id, token, ttl in ms, record, the GPUs it counts as, user, then for each device the bytes
--       of its share (0 for no share) and the bytes that all shares may have. A caller that has not
--       looked first adds the host's drains key, and the `rules` of its last look.
-- Returns 'ok', or why not: 'released', 'quota', 'stale' (it must look), or 'taken N' or 'full N'
--   for device number N.
local claims, deadlines, released, usage, policy = unpack(KEYS, 1, 5)
local id, token, ttl, record, weight, user = unpack(ARGV, 1, 6)

if redis.call('EXISTS', released) == 1 then return 'released' end

local drains, rules = ARGV[#KEYS + 2], ARGV[#KEYS + 3]
if rules then
  if rules ~= digest_of_rules(redis.call('HGETALL', policy), redis.call('HVALS', drains)) then return 'stale' end
  for i = 7, #KEYS, 2 do
    for _, entry in ipairs((entries_of(KEYS[i]))) do
      if entry.id ~= id then return 'stale' end -- someone holds it, or waits for it
    end
  end
end

for i = 6, #KEYS, 2 do
  local owner = redis.call('GET', KEYS[i])
  if owner and owner ~= token then return 'taken ' .. whole((i - 6) / 2) end
  local bytes, capacity = tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2])
  if bytes > 0 then
    for _, entry in ipairs((entries_of(KEYS[i + 1]))) do
      if entry.id ~= id then bytes = bytes + entry.bytes end
    end
    if bytes > capacity then return 'full ' .. whole((i - 6) / 2) end
  end
end

local use, held = use_until_now(usage, id)
local limit = redis.call('HGET', policy, 'max_gpus:' .. user) or redis.call('HGET', policy, 'max_gpus')
if tonumber(limit) and tonumber(weight) > 0 and held + weight > limit + 1e-6 then return 'quota' end

for i = 6, #KEYS, 2 do hold(KEYS[i], KEYS[i + 1], id, token, ttl, ARGV[i + 1]) end
register(claims, deadlines, id, record, ttl)
redis.call('HSET', usage, id, weight)
store_use(usage, use, held + weight)
return 'ok'
