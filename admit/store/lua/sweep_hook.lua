-- Choose the one runner that runs a hook for this run of a sweep. sweep_join.lua begins each run.
-- A repeated call returns 0, so a dropped reply loses the hook and never doubles it.
-- KEYS: index, meta, trials, returned, failed, runners, deadlines, hosts
-- ARGV: 'on_start' or 'on_end' (once the caller has left), its epoch, when it joined, and alive_ms
-- Returns 1 if the caller is to run it.
local _, meta, _, _, _, runners, deadlines = unpack(KEYS)
local hook, epoch, joined_at, alive_ms = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])

local function number(field) return tonumber(redis.call('HGET', meta, field)) or 0 end

if redis.call('EXISTS', meta) == 0 or number('epoch') ~= epoch then return 0 end
local over = number('done') + number('failed') >= number('total') or number('cancelled_at') > joined_at
if hook == 'on_start' and not over then
  redis.call('HDEL', meta, 'on_end') -- all others may have given up before this one came
elseif hook == 'on_end' and not over then
  for _, id in ipairs(redis.call('ZRANGE', deadlines, -1000, -1)) do
    local ok, runner = pcall(cjson.decode, redis.call('HGET', runners, id) or '')
    if ok and now - runner.heard < alive_ms then return 0 end
  end
end
return redis.call('HSETNX', meta, hook, 1)
