-- Lease all of a claim's devices, or none.
-- KEYS: the user's account, claims, released, cancels, the host's drains, the calendar's stamp and
--       its steps, then (lease, device) pairs
-- ARGV: user, id, token, ttl in ms, record, the GPUs it counts as, the `rules` of its last look if
--       it has not looked since (else ''), the stamp that its last look found (or 'any'), then for
--       each device the bytes of its share (0 for no share) and the bytes that all shares may have
-- Returns 'ok', or why not: 'released', 'quota', 'stale' (it must look), or 'taken N' or 'full N'
--   for device number N.
local deadlines, policy, _, usage, claims, released, _, drains, stamp, steps = unpack(KEYS, 1, 10)
local user, id, token, ttl, record, weight, rules, known_stamp = unpack(ARGV, 1, 8)
local account = account_of(user)

if redis.call('EXISTS', released) == 1 then return 'released' end

if known_stamp ~= 'any' and known_stamp ~= (redis.call('GET', stamp) or '') then return 'stale' end
if rules ~= '' then
  if any_lapsed(steps) == 1 then return 'stale' end
  if rules ~= digest_of_rules(redis.call('HGETALL', policy), redis.call('HVALS', drains)) then return 'stale' end
  for i = 12, #KEYS, 2 do
    for _, entry in ipairs((entries_of(KEYS[i]))) do
      if entry.id ~= id then return 'stale' end -- someone holds it, or waits for it
    end
  end
end

for i = 11, #KEYS, 2 do
  local owner = redis.call('GET', KEYS[i])
  if owner and owner ~= token then return 'taken ' .. whole((i - 11) / 2) end
  local bytes, capacity = tonumber(ARGV[i - 2]), tonumber(ARGV[i - 1])
  if bytes > 0 then
    for _, entry in ipairs((entries_of(KEYS[i + 1]))) do
      if entry.id ~= id then bytes = bytes + entry.bytes end
    end
    if bytes > capacity then return 'full ' .. whole((i - 11) / 2) end
  end
end

local use, held = use_until_now(account, id)
local limit = redis.call('HGET', policy, 'max_gpus:' .. user) or redis.call('HGET', policy, 'max_gpus')
if tonumber(limit) and tonumber(weight) > 0 and held + weight > limit + 1e-6 then return 'quota' end

for i = 11, #KEYS, 2 do hold(KEYS[i], KEYS[i + 1], id, token, ttl, ARGV[i - 2]) end
register(claims, deadlines, id, record, ttl)
redis.call('HSET', usage, id, weight)
store_use(account, use, held + weight)
return 'ok'
