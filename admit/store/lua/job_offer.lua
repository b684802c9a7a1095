-- List a job that no host has yet, so that the first to have devices can take it.
-- It takes two calls, of which the second quotes the stamp that the first returned. A call that the
-- network delays until Redis has lost the job then counts for nothing.
-- KEYS: the job, its user's news
-- ARGV: its id, its summary, its hosts as JSON, and its stamp ('' in the first call)
-- Returns its stamp, which is described in `job_report.lua`.
local job, current = KEYS[1], epoch()
if redis.call('HSETNX', job, 'progress', 0) == 1 then
  redis.call('HSET', job, 'summary', ARGV[2], 'hosts', ARGV[3])
end
redis.call('HSETNX', job, 'listed_at', clock[1] .. '.' .. clock[2])
local stamp = current .. ' ' .. redis.call('HGET', job, 'listed_at')
if ARGV[4] == stamp then redis.call('HSET', job, 'sure', current) end
announce(job, KEYS[2], ARGV[1])
return stamp
