-- Store a version of a booking, unless Redis has it or a later one; see `model/booking.py`.
-- KEYS: calendar, its stamp, its steps, history, policy
-- ARGV: id, record, the time of its next step in ms, a new stamp, the stamp that Redis must still
--       have ('any' if that is no matter), the act as JSON or ''
-- Returns 1, or 0 if the stamp has changed.
local calendar, stamp, steps, history, policy = unpack(KEYS)
local id, record, step_at, new_stamp, expected, act = unpack(ARGV)

local stored = redis.call('HGET', calendar, id)
if stored == record then return 1 end
if expected ~= 'any' and expected ~= (redis.call('GET', stamp) or '') then return 0 end
local is_readable, old = pcall(cjson.decode, stored or '')
if is_readable and type(old) == 'table' then
  local new = cjson.decode(record)
  if old.ended or not (new.ended or new['until'] > (tonumber(old['until']) or 0)) then return 1 end
end
redis.call('HSET', calendar, id, record)
redis.call('ZADD', steps, step_at, id)
redis.call('SET', stamp, new_stamp)
if act ~= '' then remember(history, policy, 'act', act) end
return 1
