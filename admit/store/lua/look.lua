-- Read what a plan needs and the claim folder can't tell. It writes nothing.
-- KEYS: the caller's account, claims, cancels, the host's drains, quota keepers, the calendar's stamp
--       and its steps, a usage key for each user whose quota matters, then (lease, device) pairs
-- ARGV: the caller's user, how many usage keys, then the ids of the claims that the caller knows
-- Returns JSON: records (by id, of the claims it doesn't know), tokens (of the leases that
--   none of its ids explains, by device number), missing and cancelled (among the ids it knows), policy,
--   usage and keepers (in the order of the keys), standing (the caller's), drains, rules (a digest of
--   the policy and the drains), stamp and due (of the calendar), and now (in ms).
local deadlines, policy, _, _, claims, cancels, drains, keepers, stamp, steps = unpack(KEYS, 1, 10)
local users = tonumber(ARGV[2])
local view = {records = {}, tokens = {}, missing = {}, cancelled = {}, usage = {}, now = now}
if #ARGV == 2 then redis.call('ZMSCORE', deadlines, '') end -- a Redis before 6.2 must fail here

local known = {}
for first = 3, #ARGV, 1000 do -- `unpack` can give only so many
  local ids = {unpack(ARGV, first, math.min(first + 999, #ARGV))}
  local registered = redis.call('ZMSCORE', deadlines, unpack(ids))
  local cancellers = redis.call('HMGET', cancels, unpack(ids))
  for i, id in ipairs(ids) do
    known[id] = true
    if not registered[i] then table.insert(view.missing, id) end
    if cancellers[i] then table.insert(view.cancelled, id) end
  end
end

for i = 11 + users, #KEYS, 2 do
  local explained = false
  for _, entry in ipairs((entries_of(KEYS[i + 1]))) do
    if not known[entry.id] then
      view.records[entry.id] = view.records[entry.id] or redis.call('HGET', claims, entry.id) or nil
    end
    explained = explained or (entry.kind ~= WAITS and known[entry.id])
  end
  local token = not explained and redis.call('GET', KEYS[i])
  if token and not known[token] then view.tokens[whole((i - 11 - users) / 2)] = token end
end

view.policy = redis.call('HGETALL', policy)
if #view.policy > 0 then
  for i = 1, users do view.usage[i] = gpus_held(KEYS[10 + i], deadlines) end
  view.keepers = {}
  for i = 1, users do
    view.keepers[i] = quota_keeper(keepers, claims, deadlines, string.match(KEYS[10 + i], ':usage:(.*)$')) or ''
  end
end
if users > 0 then view.standing = standing(account_of(ARGV[1]), false) end
view.drains = redis.call('HVALS', drains)
view.rules = digest_of_rules(view.policy, view.drains)
view.stamp, view.due = redis.call('GET', stamp) or '', any_lapsed(steps)
return cjson.encode(view)
