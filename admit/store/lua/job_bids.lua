-- Post one runner's bids to keep devices for its user's offered jobs, and tell it what has changed.
-- Every runner calls this each second, so the work must not grow with their number while nothing
-- changes. Beside each runner's `DEADLINE BIDS`, the hash has the ids of the last few to change, and
-- `log`: the number of the latest change, and the earliest time at which any bids may lapse.
-- KEYS: the user's bids
-- ARGV: the runner's id, its bids, for how many ms they stand, and the last change that it knows
-- Returns the latest change, 1 if what follows is all and else 0, and runners' ids, each followed by
-- its bids ('' if they have lapsed).
local key, runner, deadline, known = KEYS[1], ARGV[1], now + ARGV[3], tonumber(ARGV[4])
local CHANGES_KEPT = 64

local function slot(change) return 'change:' .. change % CHANGES_KEPT end

local function parts(entry)
  local _, last, ends = string.find(entry or '', '^(%d+) ')
  if last then return tonumber(ends), string.sub(entry, last + 1) end
end

local log, own = unpack(redis.call('HMGET', key, 'log', runner))
local latest, lapse_at = string.match(log or '', '^(%d+),(%d+)$')
-- A new log begins far past any number that a runner has from a lost one.
latest, lapse_at = tonumber(latest) or now * 1000, tonumber(lapse_at) or 0

local function note_change(id)
  latest = latest + 1
  redis.call('HSET', key, slot(latest), id)
end

local function each_runner(action)
  local flat = redis.call('HGETALL', key)
  for i = 1, #flat, 2 do
    local ends, bids = parts(flat[i + 1])
    if ends then action(flat[i], ends, bids) end
  end
end

local own_ends, own_bids = parts(own)
redis.call('HSET', key, runner, whole(deadline) .. ' ' .. ARGV[2])
if own_bids ~= ARGV[2] then note_change(runner) end
if lapse_at <= now then
  lapse_at = deadline
  each_runner(function(id, ends)
    if ends > now then
      lapse_at = math.min(lapse_at, ends)
    else
      redis.call('HDEL', key, id)
      note_change(id)
    end
  end)
end
local new_log = whole(latest) .. ',' .. whole(lapse_at)
if new_log ~= log then redis.call('HSET', key, 'log', new_log) end
redis.call('PEXPIRE', key, ARGV[3])

-- After a restore the numbers are used again, which a runner can tell by its own lapsed bids.
local is_all = not own_ends or own_ends <= now or known > latest or latest - known > CHANGES_KEPT
local reply = {whole(latest), is_all and 1 or 0}
local function tell(id, _, bids)
  reply[#reply + 1] = id
  reply[#reply + 1] = bids or ''
end
if is_all then
  each_runner(tell)
else
  for change = known + 1, latest do
    local id = redis.call('HGET', key, slot(change)) or runner
    tell(id, parts(redis.call('HGET', key, id)))
  end
end
return reply
