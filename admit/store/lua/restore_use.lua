-- Give a user back the recent use that Redis has lost. It is safe to repeat, also with another backup.
-- KEYS: the user's account, and a hash: a user to `GPU_SECONDS TIME`, what restores have given back
-- ARGV: the user, their use in the backup as it has faded by now, the half-life in seconds, and 1 if
--       Redis has lost its data since the backup, so that all its own figure is of later use
local user, saved, half_life, was_lost = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4] == '1'
local account = account_of(user)
local use, held = use_until_now(account)

local counted = use
if was_lost then
  local given, at = string.match(redis.call('HGET', KEYS[5], user) or '', '^(%S+) (%d+)$')
  counted = given and amount(given) * 0.5 ^ (math.max(now - at, 0) / 1000 / half_life) or 0
end
if saved <= counted then return 0 end
if was_lost then redis.call('HSET', KEYS[5], user, string.format('%.4f %.0f', saved, now)) end
store_use(account, use + saved - counted, held)
return 1
