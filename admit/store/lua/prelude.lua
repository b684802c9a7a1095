-- Put before every script. There is no `#!lua` line: with one, a full Redis refuses renewals.
-- Scripts are not rolled back on an error, so each checks first and writes last.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local HOLDS, WAITS = 'h', 'w'
local HISTORY_MS, HISTORY_ENTRIES = 90 * 86400 * 1000, 500000

-- A number as digits. Left to itself, Lua would write a large one with an exponent.
local function whole(number)
  return string.format('%.0f', number)
end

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

-- Another key of the same namespace. An earlier release may load these files after an upgrade, and
-- passes only the keys that it always has.
local function beside(key, name)
  return string.match(key, '^.-}:') .. name
end

-- The project in a claim's record, or nil. Within a JSON string these quotes would be escaped.
local function project_in(record)
  if not string.find(record, '"project":', 1, true) then return nil end
  local _, claim = pcall(cjson.decode, record) -- it refuses text that is not Unicode
  return claim.request and claim.request.project
end

-- Store a claim's record, and set when it lapses.
local function register(claims, deadlines, id, record, ttl)
  -- Skip an unchanged record: rewriting it at each renewal would fill the append-only file.
  if redis.call('HGET', claims, id) ~= record then
    redis.call('HSET', claims, id, record)
    -- Keep a lease's project apart too. Whoever notices a lapse, a death or the end of a reservation
    -- records it, and an earlier release leaves the project out.
    local project = string.find(record, '"started_at":', 1, true) and project_in(record)
    if project then redis.call('HSET', beside(claims, 'projects'), id, project) end
  end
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

-- 1 if some claim has expired and nobody has recorded that, else 0.
local function any_lapsed(deadlines)
  return #redis.call('ZRANGEBYSCORE', deadlines, 0, whole(now), 'LIMIT', 0, 1)
end

-- A digest of a policy and of a host's drains, each given as a list. It shows whether they changed.
local function digest_of_rules(policy, drains)
  return redis.sha1hex(table.concat(policy, '\n') .. table.concat(drains, '\n'))
end

-- Whether a sweep's digest is in a list of them, which has spaces between.
local function is_among(one, digests)
  return one and digests and string.find(' ' .. digests .. ' ', ' ' .. one .. ' ', 1, true)
end

-- For how many ms the history is kept, by the policy `keep_history`. With none, or junk, for ever.
local function keep_ms(history)
  local seconds = tonumber(redis.call('HGET', beside(history, 'policy'), 'keep_history')) or 0
  return seconds > 0 and math.min(seconds * 1000, now) or now
end

-- Copy the oldest entries that the archive lacks, whichever release wrote them. It copies at most
-- `most`, and returns whether that was all.
local function copy_to_archive(history, most)
  local archive, cursor = beside(history, 'archive'), beside(history, 'archive:last')
  local entries = redis.call('XRANGE', history, '(' .. (redis.call('GET', cursor) or 0), '+', 'COUNT', most)
  for _, entry in ipairs(entries) do
    redis.pcall('XADD', archive, entry[1], unpack(entry[2])) -- it refuses an id that it has had
  end
  if #entries > 0 then redis.call('SET', cursor, entries[#entries][1]) end
  return #entries < most
end

-- Delete what is older than `keep` ms, or beyond the most entries. Before Redis 7, which is the
-- first to give its version here, XTRIM MINID can also take newer entries after a gap of 25 days.
local function trim(stream, keep)
  if redis.REDIS_VERSION then
    redis.call('XTRIM', stream, 'MINID', whole(now - keep))
  elseif keep < now then
    repeat
      local ids = redis.call('XRANGE', stream, '-', whole(now - keep - 1), 'COUNT', 1000)
      for i, entry in ipairs(ids) do ids[i] = entry[1] end
    until #ids == 0 or redis.pcall('XDEL', stream, unpack(ids)) ~= 1000 -- an ACL may forbid it
  end
  redis.call('XTRIM', stream, 'MAXLEN', '~', HISTORY_ENTRIES)
end

-- Add an entry to the history, and trim that by age and by length. An earlier release trims it to
-- HISTORY_MS whatever the policy, so what must last longer is kept in the archive too.
local function remember(history, ...)
  local keep, archive = keep_ms(history), beside(history, 'archive')
  redis.call('XADD', history, '*', ...)
  if keep <= HISTORY_MS then
    trim(history, keep)
    redis.call('UNLINK', archive, beside(history, 'archive:last'))
  elseif copy_to_archive(history, 100) then
    trim(history, HISTORY_MS)
    trim(archive, keep)
  end
end

-- Names this run of Redis's history. It changes at a restart, a restore or a failover, after which
-- writes may have been lost. Where INFO is forbidden, only a missing record shows that.
local function epoch()
  local info = redis.pcall('INFO', 'replication')
  return type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or 'unknown'
end

-- Note that a job has changed, and keep it for 90 days.
local function announce(job, news, id)
  redis.call('PEXPIRE', job, whole(HISTORY_MS))
  redis.call('ZADD', news, whole(now), id)
  redis.call('ZREMRANGEBYSCORE', news, 0, whole(now - HISTORY_MS))
end

-- Recent use is kept for each user as a value, the rate at which it grows, and a time. These
-- functions derive their keys from the user's usage key, because the holders of release 0.1 load
-- these files after an upgrade, and pass the keys that they always have.
local function use_keys(usage)
  local prefix, user = string.match(usage, '^(.-}:)usage:(.*)$')
  return prefix .. 'recent-use', user, prefix .. 'policy', prefix .. 'deadlines'
end

-- Junk counts as no use. Left alone, a `nan` would stay in every later sum.
local function amount(text)
  local number = tonumber(text) or 0
  return number >= 0 and number < 2 ^ 52 and number or 0
end

local function stored_use(usage)
  local recent, user = use_keys(usage)
  local value, rate, at = string.match(redis.call('HGET', recent, user) or '', '^(%S+) (%S+) (%d+)$')
  return amount(value), amount(rate), math.min(tonumber(at) or now, now)
end

-- A user's recent use in GPU-seconds, and the GPUs that their live leases count as, leaving out one
-- id. Call it before a change to their leases, and `store_use` after.
local function use_until_now(usage, except)
  local _, _, policy, deadlines = use_keys(usage)
  local half_life = tonumber(redis.call('HGET', policy, 'half_life')) or 0
  if not (half_life > 0 and half_life < math.huge) then half_life = 86400 end
  local function left_of(moment) return 0.5 ^ ((now - moment) / 1000 / half_life) end
  local value, rate, at = stored_use(usage)
  local flat, added, held = redis.call('HGETALL', usage), 0, 0
  for i = 1, #flat, 2 do
    local gpus, deadline = amount(flat[i + 1]), tonumber(redis.call('ZSCORE', deadlines, flat[i])) or 0
    if deadline > at then added = added + gpus * (left_of(math.min(deadline, now)) - left_of(at)) end
    if deadline > now and flat[i] ~= except then held = held + gpus end
  end
  -- An earlier release's scripts begin leases without a word here, so those count only from now.
  added = math.min(added, rate * (1 - left_of(at)))
  return value * left_of(at) + added * half_life / math.log(2), held
end

local function store_use(usage, value, rate)
  local recent, user = use_keys(usage)
  redis.pcall('HSET', recent, user, string.format('%.4f %.6f %.0f', value, rate, now)) -- Redis may be full
end

-- A user's figures as text: value, rate, their age in ms, then the policy's values of half_life,
-- weight, weight:USER, promote_after and promote_after:USER. With `may_write`, old figures are
-- renewed first, since a lease can lapse, or be ended by an earlier release, and tell nobody.
local function standing(usage, may_write)
  local _, user, policy = use_keys(usage)
  local value, rate, at = stored_use(usage)
  if may_write and rate > 0 and now - at > 300000 then
    value, rate = use_until_now(usage)
    at = now
    store_use(usage, value, rate)
  end
  local rules = redis.call('HMGET', policy, 'half_life', 'weight', 'weight:' .. user, 'promote_after', 'promote_after:' .. user)
  return {tostring(value), tostring(rate), whole(now - at), unpack(rules)}
end

