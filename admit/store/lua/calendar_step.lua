-- Take a booking's due step, unless another process has, or the booking has changed.
-- KEYS: the user's account, claims, calendar, its steps
-- ARGV: user, id, record, this step's time, the next one's ('' to forget the booking), then if the
--       step is its beginning the GPUs that it counts as, its beginning and its end. Times are in ms.
-- Returns 1 if this call took the step, else 0.
local deadlines, _, _, usage, claims, calendar, steps = unpack(KEYS)
local user, id, record, step_at, next_at, weight, begins_at, ends_at = unpack(ARGV)

if (redis.call('HGET', calendar, id) or '') ~= record then return 0 end
if tonumber(redis.call('ZSCORE', steps, id)) ~= tonumber(step_at) then return 0 end

if weight then
  -- It has held since its beginning, however late anyone has noticed.
  local account = account_of(user)
  local use = use_until_now(account)
  register(claims, deadlines, id, record, ends_at - now)
  if redis.call('HSETNX', usage, id, weight) == 1 then
    use = use + weight * use_between(account, tonumber(begins_at), math.min(tonumber(ends_at), now))
  end
  store_use(account, use, gpus_held(usage, deadlines))
end
if next_at == '' then
  redis.call('HDEL', calendar, id)
  redis.call('ZREM', steps, id)
else
  redis.call('ZADD', steps, next_at, id)
end
return 1
