-- Take a host's word, from its disk, on some jobs.
-- Word on a job that is not over may be out of date when it arrives. So it counts only if it quotes
-- the job's stamp, 'EPOCH LISTED_AT', which changes whenever Redis may have lost a take.
-- KEYS: the user's news, the questions for this host, then each job
-- ARGV: the host, then for each job: its id, its summary ('' if this host has no record of it), the
--       hosts that keep it as JSON, its progress (0 if it has no attempt here), how it stands, and
--       its stamp ('' if not known). It is 'open' if any of those hosts may make its next attempt,
--       'held' if this host has it, or 'over'.
-- Returns the epoch, then each job's fields.
local host, current = ARGV[1], epoch()

local function hosts_of(job) return cjson.decode(redis.call('HGET', job, 'hosts')) end

local function all_have_answered(job)
  for _, name in ipairs(hosts_of(job)) do
    if redis.call('HGET', job, 'heard:' .. name) ~= current then return false end
  end
  return true
end

local function hear(job, id, summary, hosts, progress, stands, stamp)
  if summary == '' then return end
  local known = tonumber(redis.call('HGET', job, 'progress')) or -1
  -- A late report never undoes a newer one, nor brings back a host that has been struck off.
  if progress > known or (known == 0 and #cjson.decode(hosts) < #hosts_of(job)) then
    redis.call('HSET', job, 'summary', summary, 'hosts', hosts, 'progress', progress)
    if stands ~= 'open' then
      redis.call('HSET', job, 'taker', host)
      redis.call('HDEL', job, 'open')
    elseif progress > 0 then
      redis.call('HSET', job, 'open', 1)
      redis.call('HDEL', job, 'taker')
    end
    announce(job, KEYS[1], id)
  end
  if redis.call('HGET', job, 'sure') == current then return end
  redis.call('HSETNX', job, 'listed_at', clock[1] .. '.' .. clock[2])
  if stands ~= 'over' and stamp ~= current .. ' ' .. redis.call('HGET', job, 'listed_at') then return end
  redis.call('HSET', job, 'heard:' .. host, current)
  if (stands ~= 'open' and progress >= known) or all_have_answered(job) then
    -- With no later attempt anywhere, a take from an earlier epoch has come to nothing.
    if is_open(job) then redis.call('HDEL', job, 'taker') end
    redis.call('HSET', job, 'sure', current)
    announce(job, KEYS[1], id)
  end
end

local reply = {current}
for i = 3, #KEYS do
  local at = 2 + 6 * (i - 3)
  hear(KEYS[i], ARGV[at], ARGV[at + 1], ARGV[at + 2], tonumber(ARGV[at + 3]), ARGV[at + 4], ARGV[at + 5])
  redis.call('ZREM', KEYS[2], ARGV[at])
  reply[#reply + 1] = redis.call('HGETALL', KEYS[i])
end
return reply
