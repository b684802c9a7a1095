-- Take a host's word, from its disk, on some jobs.
-- Word that a job has no attempt may be out of date when it arrives. So it counts only if it quotes
-- the job's stamp, 'EPOCH LISTED_AT', which changes whenever Redis may have lost a take.
-- KEYS: the user's news, the questions for this host, then each job
-- ARGV: the host, then for each job: its id, its summary ('' if this host has no record of it), its
--       hosts as JSON, its progress (0 if it has no attempt here), and its stamp ('' if not known)
-- Returns the epoch, then each job's fields.
local host, current = ARGV[1], epoch()

local function all_have_answered(job)
  for _, name in ipairs(cjson.decode(redis.call('HGET', job, 'hosts'))) do
    if redis.call('HGET', job, 'heard:' .. name) ~= current then return false end
  end
  return true
end

local function hear(job, id, summary, hosts, progress, stamp)
  if summary == '' then return end
  local known = tonumber(redis.call('HGET', job, 'progress'))
  if progress > (known or -1) then -- a late report never undoes a newer one
    redis.call('HSET', job, 'summary', summary, 'hosts', hosts, 'progress', progress)
    if progress > 0 then redis.call('HSET', job, 'taker', host) end
    announce(job, KEYS[1], id)
  end
  if redis.call('HGET', job, 'sure') == current then return end
  redis.call('HSETNX', job, 'listed_at', clock[1] .. '.' .. clock[2])
  if progress == 0 and stamp ~= current .. ' ' .. redis.call('HGET', job, 'listed_at') then return end
  redis.call('HSET', job, 'heard:' .. host, current)
  if progress > 0 or all_have_answered(job) then
    -- With no attempt anywhere, a take from an earlier epoch has come to nothing.
    if redis.call('HGET', job, 'progress') == '0' then redis.call('HDEL', job, 'taker') end
    redis.call('HSET', job, 'sure', current)
    announce(job, KEYS[1], id)
  end
end

local reply = {current}
for i = 3, #KEYS do
  local at = 2 + 5 * (i - 3)
  hear(KEYS[i], ARGV[at], ARGV[at + 1], ARGV[at + 2], tonumber(ARGV[at + 3]), ARGV[at + 4])
  redis.call('ZREM', KEYS[2], ARGV[at])
  reply[#reply + 1] = redis.call('HGETALL', KEYS[i])
end
return reply
