-- Ask a host to report on some jobs, when admit next runs there for their user.
-- KEYS: the questions for that host
-- ARGV: the jobs' ids
for _, id in ipairs(ARGV) do redis.call('ZADD', KEYS[1], 'NX', whole(now), id) end
return redis.call('PEXPIRE', KEYS[1], whole(RECORDS_LAST_MS))
