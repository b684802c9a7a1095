-- Note that a host has these cards. See store/cards.py.
-- KEYS: cards
-- ARGV: the host, for how many ms a card stays with a host that has seen it, then the cards' UUIDs
local cards, host, stays_ms = KEYS[1], ARGV[1], tonumber(ARGV[2])
local WRITTEN_EVERY_MS = 3600000

for i = 3, #ARGV do
  local stay = redis.call('HGET', cards, ARGV[i]) or ''
  local first, last, left, its_host = string.match(stay, '^(%d+) (%d+) (%d+) (.*)$')
  local unseen_ms, is_here = now - (tonumber(last) or 0), left == '0' and its_host == host
  -- A container sees its machine's cards under a name of its own, and must not take them over.
  local is_elsewhere = left == '0' and not is_here and unseen_ms < stays_ms
  if not is_elsewhere and not (is_here and unseen_ms < WRITTEN_EVERY_MS) then
    if first and not is_here then redis.pcall('HSET', cards, ARGV[i] .. ' ' .. first, stay) end
    local text = (is_here and first or whole(now)) .. ' ' .. whole(now) .. ' 0 ' .. host
    redis.pcall('HSET', cards, ARGV[i], text) -- Redis may be full
  end
end
return 1
