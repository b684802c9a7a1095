-- Read some hosts. It writes nothing.
-- KEYS: hosts, then (readings, drains) for each host
-- ARGV: the hosts' names
-- Returns for each {its record or '', ms since that was written or -1, the records of its drains}.
local found = {}
for i, host in ipairs(ARGV) do
  local written = tonumber(redis.call('ZSCORE', KEYS[1], host))
  local record = redis.call('GET', KEYS[2 * i]) or ''
  found[i] = {record, written and math.max(now - written, 0) or -1, redis.call('HVALS', KEYS[2 * i + 1])}
end
return found
