-- List jobs that no host has yet, so that the first to have devices can take each.
-- It takes two calls, of which the second quotes the stamps that the first returned. A call that the
-- network delays until Redis has lost a job then counts for nothing.
-- KEYS: their user's news, then the jobs
-- ARGV: for each job its id, its summary, its hosts as JSON, and its stamp ('' in the first call)
-- Returns their stamps, which are described in `job_report.lua`.
local current, stamps = epoch(), {}
for i = 1, #KEYS - 1 do
  local job, id, summary, hosts, quoted = KEYS[i + 1], unpack(ARGV, 4 * i - 3, 4 * i)
  if redis.call('HSETNX', job, 'progress', 0) == 1 then
    redis.call('HSET', job, 'summary', summary, 'hosts', hosts)
  end
  redis.call('HSETNX', job, 'listed_at', clock[1] .. '.' .. clock[2])
  stamps[i] = current .. ' ' .. redis.call('HGET', job, 'listed_at')
  if quoted == stamps[i] then redis.call('HSET', job, 'sure', current) end
  announce(job, KEYS[1], id)
end
return stamps
