-- Put back some of one of a sweep's keys, unless the pool has the sweep. `meta` comes last, and until
-- then nobody sees the rest. A machine that makes the sweep meanwhile deletes the rest.
-- KEYS: index, meta, trials, returned, failed, runners, deadlines, hosts
-- ARGV: the sweep's id, when it was last heard from in ms, for how many ms from then it is kept, the
--       key to write, 'hash' or 'set', 1 if it is the sweep's first call, then (field, value) or
--       (member, score) pairs
-- Returns 1, or 0 if the sweep is not to be put back.
local index, meta = KEYS[1], KEYS[2]
local id, heard, keep_ms, key, kind, is_first = unpack(ARGV, 1, 6)
local left_ms = heard + keep_ms - now
if left_ms <= 0 or redis.call('EXISTS', meta) == 1 then return 0 end

if is_first == '1' then redis.call('UNLINK', unpack(KEYS, 3)) end
for i = 7, #ARGV, 2 do
  if kind == 'set' then redis.call('ZADD', key, ARGV[i + 1], ARGV[i]) else redis.call('HSET', key, ARGV[i], ARGV[i + 1]) end
end
redis.call('PEXPIRE', key, whole(left_ms))
if key == meta then
  redis.call('HSET', meta, 'server', 'restored') -- see prelude/6-sweeps.lua
  redis.call('ZADD', index, heard, id)
  redis.call('PEXPIRE', index, keep_ms)
end
return 1
