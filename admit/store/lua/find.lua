-- Read some claims. It writes nothing.
-- KEYS: claims, deadlines
-- ARGV: their ids
-- Returns JSON: [record, ms until it lapses] for each that is live.
local found = {}
for _, id in ipairs(ARGV) do
  local left = (tonumber(redis.call('ZSCORE', KEYS[2], id)) or 0) - now
  local record = left > 0 and redis.call('HGET', KEYS[1], id)
  if record then found[#found + 1] = {record, left} end
end
return cjson.encode(found)
