-- List a job that no host has yet, so that the first to have devices can take it.
-- KEYS: the job, its user's news
-- ARGV: its id, its summary, its hosts as JSON
-- Returns 1, or 0 if it was listed already.
if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
redis.call('HSET', KEYS[1], 'summary', ARGV[2], 'hosts', ARGV[3], 'progress', 0, 'sure', epoch())
announce(KEYS[1], KEYS[2], ARGV[1])
return 1
