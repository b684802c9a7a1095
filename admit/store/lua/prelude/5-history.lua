-- The history: one stream of the leases that have ended, and of what people did.

local HISTORY_ENTRIES = 500000

-- For how many ms the history is kept, by the policy `keep_history`. With none, or junk, for ever.
local function keep_ms(policy)
  local seconds = tonumber(redis.call('HGET', policy, 'keep_history')) or 0
  return seconds > 0 and math.min(seconds * 1000, now) or now
end

-- Delete what is older than `keep` ms, or beyond the most entries. Before Redis 7, which is the
-- first to give its version here, XTRIM MINID can also take newer entries after a gap of 25 days.
local function trim(stream, keep)
  if redis.REDIS_VERSION then
    redis.call('XTRIM', stream, 'MINID', whole(now - keep))
  elseif keep < now then
    repeat
      local ids = redis.call('XRANGE', stream, '-', whole(now - keep - 1), 'COUNT', 1000)
      for i, entry in ipairs(ids) do ids[i] = entry[1] end
    until #ids == 0 or redis.pcall('XDEL', stream, unpack(ids)) ~= 1000 -- an ACL may forbid it
  end
  redis.call('XTRIM', stream, 'MAXLEN', '~', HISTORY_ENTRIES)
end

-- Add an entry to the history, and trim that by age and by length.
local function remember(history, policy, ...)
  redis.call('XADD', migrate_history(history, 100), '*', ...)
  trim(history, keep_ms(policy))
end
