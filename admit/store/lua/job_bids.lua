-- Post one runner's bids to keep devices for its user's offered jobs, and read everyone's.
-- KEYS: the user's bids
-- ARGV: the runner's id, its bids, and for how many ms they stand
-- Returns the bids of each runner that is alive.
local found = {}
redis.call('HSET', KEYS[1], ARGV[1], whole(now + ARGV[3]) .. ' ' .. ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
local flat = redis.call('HGETALL', KEYS[1])
for i = 1, #flat, 2 do
  local deadline, bids = string.match(flat[i + 1], '^(%d+) (.*)$')
  if deadline and tonumber(deadline) > now then
    found[#found + 1] = bids
  else
    redis.call('HDEL', KEYS[1], flat[i])
  end
end
return found
