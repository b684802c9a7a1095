-- The files of this folder are put before every script, in order. There is no `#!lua` line: with
-- one, a full Redis refuses renewals. Scripts are not rolled back on an error, so each checks first
-- and writes last.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local RECORDS_LAST_MS = 90 * 86400 * 1000

-- A number as digits. Left to itself, Lua would write a large one with an exponent.
local function whole(number)
  return string.format('%.0f', number)
end

-- Names this run of Redis's history. It changes at a restart, a restore or a failover, after which
-- writes may have been lost. Where INFO is forbidden, only a missing record shows that.
local function epoch()
  local info = redis.pcall('INFO', 'replication')
  return type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or 'unknown'
end

-- Note that a job has changed, now or at the time given, and keep it for 90 days from then.
-- Its user is listed for backups, since the pool's URL may not list keys.
local function announce(job, news, id, at)
  redis.call('PEXPIRE', job, whole((at or now) + RECORDS_LAST_MS - now))
  redis.call('ZADD', news, whole(at or now), id)
  redis.call('ZREMRANGEBYSCORE', news, 0, whole(now - RECORDS_LAST_MS))
  local prefix, user = string.match(news, '^(.-}:)job%-news:(.*)$')
  redis.call('ZADD', prefix .. 'submitters', 0, user)
end

-- Whether a job's next attempt is for whichever of its hosts takes it.
local function is_open(job)
  return redis.call('HGET', job, 'progress') == '0' or redis.call('HGET', job, 'open')
end

-- Whether a host is in a JSON list of them.
local function is_listed(host, hosts)
  for _, name in ipairs(cjson.decode(hosts or '[]')) do
    if name == host then return true end
  end
  return false
end

-- Whether a sweep's digest is in a list of them, which has spaces between.
local function is_among(one, digests)
  return one and digests and string.find(' ' .. digests .. ' ', ' ' .. one .. ' ', 1, true)
end
