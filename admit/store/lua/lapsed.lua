-- Find claims whose renewals have stopped. It writes nothing.
-- KEYS: claims, deadlines
-- ARGV: the most to return
-- Returns {id, record} for each, with '' for a record that is missing.
local records = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, whole(now), 'LIMIT', 0, ARGV[1])) do
  records[#records + 1] = {id, redis.call('HGET', KEYS[1], id) or ''}
end
return records
