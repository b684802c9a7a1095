-- Undo a commit whose live check failed. The claim may commit again.
-- KEYS: the user's account, claims, released, cancels, then (lease, device) pairs
-- ARGV: user, id, token
local deadlines, _, _, usage, claims = unpack(KEYS, 1, 5)
local user, id, token = unpack(ARGV, 1, 3)
local account = account_of(user)
local use, held = use_until_now(account, id)

leave(8, id, token)
redis.call('HDEL', claims, id)
redis.call('ZREM', deadlines, id)
redis.call('HDEL', usage, id)
store_use(account, use, held)
return 1
