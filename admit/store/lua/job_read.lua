-- Read some jobs. It writes nothing.
-- KEYS: each job
-- Returns the epoch, then each job's fields.
local reply = {epoch()}
for _, job in ipairs(KEYS) do reply[#reply + 1] = redis.call('HGETALL', job) end
return reply
