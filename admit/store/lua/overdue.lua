-- Find claims whose renewals have stopped. It writes nothing but the removal of bare deadlines.
-- KEYS: claims, deadlines
-- ARGV: the most to return
-- Returns their records.
local records = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, whole(now), 'LIMIT', 0, ARGV[1])) do
  local record = redis.call('HGET', KEYS[1], id)
  if record then records[#records + 1] = record else redis.call('ZREM', KEYS[2], id) end
end
return records
