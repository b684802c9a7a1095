-- Something a person did, with its line in the history.
-- KEYS: history, a released key for the act's own id, the hash that it changes, and policy
-- ARGV: the act as JSON, a field, and its new value ('' removes it). With no field, only the line.
-- Returns 1, or 0 if this act was done already.
if not redis.call('SET', KEYS[2], '', 'NX', 'PX', 600000) then return 0 end
if ARGV[3] == '' then
  redis.call('HDEL', KEYS[3], ARGV[2])
elseif ARGV[3] then
  redis.call('HSET', KEYS[3], ARGV[2], ARGV[3])
end
remember(KEYS[1], KEYS[4], 'act', ARGV[1])
return 1
