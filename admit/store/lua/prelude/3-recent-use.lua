-- Recent use is kept for each user as a value, the rate at which it grows, and a time.

-- A user's account: their name, and the first four KEYS, which `Keys.account` gives.
local function account_of(user)
  return {user = user, deadlines = KEYS[1], policy = KEYS[2], recent_use = KEYS[3], usage = KEYS[4]}
end

-- Junk counts as no use. Left alone, a `nan` would stay in every later sum.
local function amount(text)
  local number = tonumber(text) or 0
  return number >= 0 and number < 2 ^ 52 and number or 0
end

local function stored_use(account)
  local value, rate, at = string.match(redis.call('HGET', account.recent_use, account.user) or '', '^(%S+) (%S+) (%d+)$')
  return amount(value), amount(rate), math.min(tonumber(at) or now, now)
end

local function half_life_of(account)
  local half_life = tonumber(redis.call('HGET', account.policy, 'half_life')) or 0
  return half_life > 0 and half_life < math.huge and half_life or 86400
end

-- What one GPU, held from one moment to another, counts as now.
local function use_between(account, from, to)
  local half_life = half_life_of(account)
  local function left_of(moment) return 0.5 ^ ((now - moment) / 1000 / half_life) end
  return (left_of(to) - left_of(from)) * half_life / math.log(2)
end

-- A user's recent use in GPU-seconds, and the GPUs that their live leases count as, leaving out one
-- id. Call it before a change to their leases, and `store_use` after.
-- It also drops entries with no deadline. A Redis that evicts keys can lose a claim's record, and
-- with it the user whose entry the claim's expiry would remove.
local function use_until_now(account, except)
  local half_life = half_life_of(account)
  local function left_of(moment) return 0.5 ^ ((now - moment) / 1000 / half_life) end
  local value, rate, at = stored_use(account)
  local flat, added, held = redis.call('HGETALL', account.usage), 0, 0
  for i = 1, #flat, 2 do
    local gpus, deadline = amount(flat[i + 1]), tonumber(redis.call('ZSCORE', account.deadlines, flat[i])) or 0
    if deadline == 0 then redis.call('HDEL', account.usage, flat[i]) end
    if deadline > at then added = added + gpus * (left_of(math.min(deadline, now)) - left_of(at)) end
    if deadline > now and flat[i] ~= except then held = held + gpus end
  end
  -- Add no more than the stored rate allows: a lease that a renewal has just restored counts from now.
  added = math.min(added, rate * (1 - left_of(at)))
  return value * left_of(at) + added * half_life / math.log(2), held
end

local function store_use(account, value, rate)
  redis.pcall('HSET', account.recent_use, account.user, string.format('%.4f %.6f %.0f', value, rate, now)) -- Redis may be full
end

-- A user's figures as text: value, rate, their age in ms, then the policy's values of half_life,
-- weight, weight:USER, promote_after and promote_after:USER. With `may_write`, old figures are
-- renewed first, since a lease can lapse and tell nobody.
local function standing(account, may_write)
  local user = account.user
  local value, rate, at = stored_use(account)
  if may_write and rate > 0 and now - at > 300000 then
    value, rate = use_until_now(account)
    at = now
    store_use(account, value, rate)
  end
  local rules = redis.call('HMGET', account.policy, 'half_life', 'weight', 'weight:' .. user, 'promote_after', 'promote_after:' .. user)
  return {tostring(value), tostring(rate), whole(now - at), unpack(rules)}
end
