-- Note which claim folder has last asked for each of some devices.
-- KEYS: each device's `folder` key
-- ARGV: this folder, and for how many ms to keep that
-- Returns, for each device, the folder that had asked before, or ''.
local before = {}
for i, key in ipairs(KEYS) do
  before[i] = redis.call('GET', key) or ''
  redis.pcall('SET', key, ARGV[1], 'PX', ARGV[2]) -- Redis may be full
end
return before
