-- Undo a take that has led to no attempt. It quotes that take, since the network may delay this call
-- until the host has taken the job again.
-- KEYS: the job, its user's news
-- ARGV: the host, the job's id, and the take
-- Returns the epoch, then the job's fields.
local job = KEYS[1]
if is_open(job) and redis.call('HGET', job, 'taker') == ARGV[1] and redis.call('HGET', job, 'take') == ARGV[3] then
  redis.call('HDEL', job, 'taker')
  announce(job, KEYS[2], ARGV[2])
end
return {epoch(), redis.call('HGETALL', job)}
