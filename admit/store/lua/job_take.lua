-- Make a job this host's, unless another has it or might have. A cancelled job can always be taken,
-- since its taker only closes it.
-- KEYS: the job, and perhaps its user's news, to tell the other hosts before it has started
-- ARGV: the host, and the job's id
-- Returns the epoch, then the job's fields.
local job, current = KEYS[1], epoch()
local is_settled = redis.call('HGET', job, 'sure') == current or redis.call('HGET', job, 'cancelled_by')
if is_settled and is_listed(ARGV[1], redis.call('HGET', job, 'hosts')) then
  if redis.call('HSETNX', job, 'taker', ARGV[1]) == 1 and KEYS[2] then announce(job, KEYS[2], ARGV[2]) end
  if redis.call('HGET', job, 'taker') == ARGV[1] then redis.call('HSET', job, 'take', clock[1] .. '.' .. clock[2]) end
end
return {current, redis.call('HGETALL', job)}
