-- Read the runners and the first failures of some sweeps. It writes nothing.
-- KEYS: for each sweep, its deadlines, runners, failed and trials (see SweepKeys)
-- ARGV: the most failures of each
-- Returns the time in ms, then for each sweep {its runners' records, its failed attempts}.
local function fields(hash, names)
  return #names > 0 and redis.call('HMGET', hash, unpack(names)) or {}
end

local found = {whole(now)}
for i = 1, #KEYS, 4 do
  local deadlines, runners, failed, trials = unpack(KEYS, i, i + 3)
  found[#found + 1] = {
    fields(runners, redis.call('ZRANGE', deadlines, -1000, -1)),
    fields(trials, redis.call('ZRANGE', failed, 0, ARGV[1] - 1)),
  }
end
return found
