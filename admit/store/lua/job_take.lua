-- Make a job this host's, unless another has it or might have. A cancelled job can always be taken,
-- since its taker only closes it.
-- KEYS: the job
-- ARGV: the host
-- Returns the epoch, then the job's fields.
local job, current = KEYS[1], epoch()
if redis.call('HGET', job, 'sure') == current or redis.call('HGET', job, 'cancelled_by') then
  redis.call('HSETNX', job, 'taker', ARGV[1])
end
return {current, redis.call('HGETALL', job)}
