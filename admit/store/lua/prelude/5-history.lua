-- The history: one stream of the leases that have ended, and of what people did.

local HISTORY_ENTRIES = 500000

-- For how many ms the history is kept, by the policy `keep_history`. With none, or junk, for ever.
local function keep_ms(policy)
  local seconds = tonumber(redis.call('HGET', policy, 'keep_history')) or 0
  return seconds > 0 and math.min(seconds * 1000, now) or now
end

-- Delete a stream's entries from before a time, and return whether it had any. Before Redis 7, which
-- is the first to give its version here, XTRIM MINID can also take newer ones after a gap of 25 days.
local function cut(stream, oldest)
  if oldest <= 0 then return false end
  if redis.REDIS_VERSION then return redis.call('XTRIM', stream, 'MINID', whole(oldest)) > 0 end
  local had_any = false
  repeat
    local ids = redis.call('XRANGE', stream, '-', whole(oldest - 1), 'COUNT', 1000)
    for i, entry in ipairs(ids) do ids[i], had_any = entry[1], true end
  until #ids == 0 or redis.pcall('XDEL', stream, unpack(ids)) ~= 1000 -- an ACL may forbid it
  return had_any
end

-- Delete what is older than `keep` ms, or than the most entries, and note it as the first gap.
-- The keys beside `history` are those of `HistoryKeys`, in store/history.py.
local function trim(history, keep)
  local restored, gaps, oldest = history .. ':restored', history .. ':gaps', now - keep
  local has_deleted = cut(history, oldest)
  if redis.call('XTRIM', history, 'MAXLEN', '~', HISTORY_ENTRIES) > 0 then
    local first = redis.call('XRANGE', history, '-', '+', 'COUNT', 1)[1][1]
    has_deleted, oldest = true, tonumber(string.match(first, '^%d+'))
  end
  if oldest <= 0 then return end
  for _, stream in ipairs(redis.call('ZRANGE', restored, 0, -1)) do
    if #redis.call('XRANGE', stream, whole(oldest), '+', 'COUNT', 1) > 0 then
      has_deleted = cut(stream, oldest) or has_deleted
    else
      redis.call('UNLINK', stream)
      redis.call('ZREM', restored, stream)
      has_deleted = true
    end
  end
  if has_deleted and oldest > (tonumber(redis.call('HGET', gaps, '0')) or 0) then
    redis.pcall('HSET', gaps, '0', whole(oldest)) -- Redis may be full
  end
end

-- Add an entry to the history, and trim that by age and by length.
local function remember(history, policy, ...)
  redis.call('XADD', migrate_history(history, 100), '*', ...)
  trim(history, keep_ms(policy))
end
