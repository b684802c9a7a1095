-- Read the counts of some sweeps, each at one moment. It writes nothing.
-- KEYS: (meta, hosts) pairs
-- Returns each hash as a flat list.
local hashes = {}
for i, key in ipairs(KEYS) do hashes[i] = redis.call('HGETALL', key) end
return hashes
