-- Leases on devices, and the records of claims.

local HOLDS, WAITS = 'h', 'w'

-- A device hash's live entries, and the ids of those that have lapsed.
local function entries_of(device)
  local flat, live, lapsed = redis.call('HGETALL', device), {}, {}
  for i = 1, #flat, 2 do
    local kind, deadline, bytes = string.match(flat[i + 1], '^(%a+) (%d+) (%d+)')
    if kind and tonumber(deadline) > now then
      live[#live + 1] = {id = flat[i], kind = kind, deadline = tonumber(deadline), bytes = tonumber(bytes)}
    else
      lapsed[#lapsed + 1] = flat[i]
    end
  end
  return live, lapsed
end

-- Make a device's keys last as long as the last claim under them. The lease is touched only if it
-- has this token. Returns whether anyone from another claim folder waits.
local function settle(lease, device, token)
  local live, lapsed = entries_of(device)
  local last_holder, last_entry, awaited = now, now, false
  for _, entry in ipairs(live) do
    last_entry = math.max(last_entry, entry.deadline)
    if entry.kind == WAITS then awaited = true else last_holder = math.max(last_holder, entry.deadline) end
  end
  for _, id in ipairs(lapsed) do redis.call('HDEL', device, id) end
  redis.call('PEXPIRE', device, whole(last_entry - now))
  if redis.call('GET', lease) == token then
    redis.call('PEXPIRE', lease, whole(last_holder - now)) -- zero deletes it
  end
  return awaited
end

-- Take or join a device's lease. False if another token has it.
local function hold(lease, device, id, token, ttl, bytes)
  -- Renew by PEXPIRE first: a full Redis runs a script only if its first write needs no memory.
  if redis.call('GET', lease) == token then
    redis.call('PEXPIRE', lease, ttl)
  elseif not redis.call('SET', lease, token, 'NX', 'PX', ttl) then
    return false
  end
  redis.call('HSET', device, id, HOLDS .. ' ' .. whole(now + ttl) .. ' ' .. bytes)
  if redis.call('HLEN', device) == 1 then -- the usual case, and most of Redis's work
    redis.call('PEXPIRE', device, ttl)
  else
    settle(lease, device, token)
  end
  return true
end

-- Leave the devices whose (lease, device) pairs begin at KEYS[first].
local function leave(first, id, token)
  for i = first, #KEYS, 2 do
    local present = redis.call('HDEL', KEYS[i + 1], id) == 1
    if settle(KEYS[i], KEYS[i + 1], token) and present then
      redis.pcall('PUBLISH', KEYS[i + 1], '') -- only a hint, so an ACL may forbid it
    end
  end
end

-- Store a claim's record, and set when it lapses.
local function register(claims, deadlines, id, record, ttl)
  -- Skip an unchanged record: rewriting it at each renewal would fill the append-only file.
  if redis.call('HGET', claims, id) ~= record then redis.call('HSET', claims, id, record) end
  redis.call('ZADD', deadlines, whole(now + ttl), id)
end

-- The GPUs that a user's live claims count as, leaving out one id.
local function gpus_held(usage, deadlines, except)
  local flat, total = redis.call('HGETALL', usage), 0
  for i = 1, #flat, 2 do
    if flat[i] ~= except and (tonumber(redis.call('ZSCORE', deadlines, flat[i])) or 0) > now then
      total = total + (tonumber(flat[i + 1]) or 0)
    end
  end
  return total
end

-- 1 if a sorted set has a time that has passed, else 0: a claim has expired and nobody has recorded
-- that, or a booking's step is due.
local function any_lapsed(deadlines)
  return #redis.call('ZRANGEBYSCORE', deadlines, 0, whole(now), 'LIMIT', 0, 1)
end

-- A digest of a policy and of a host's drains, each given as a list. It shows whether they changed.
local function digest_of_rules(policy, drains)
  return redis.sha1hex(table.concat(policy, '\n') .. table.concat(drains, '\n'))
end

-- The GPUs of quota that are kept for the waiter with this record. 0 for any other, and for none.
local function quota_kept_by(record)
  return tonumber(string.match(record or '', '"keeps_quota":([%d.]+)')) or 0
end

-- The record of a user's largest waiter for which quota is kept, if there is one.
local function quota_keeper(keepers, claims, deadlines, user)
  local id = redis.call('HGET', keepers, user)
  local is_alive = id and (tonumber(redis.call('ZSCORE', deadlines, id)) or 0) > now
  local record = is_alive and redis.call('HGET', claims, id)
  return quota_kept_by(record) > 0 and record or nil
end
