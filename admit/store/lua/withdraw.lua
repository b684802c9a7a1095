-- Undo a commit whose live check failed. The claim may commit again.
-- KEYS: claims, deadlines, usage, then (lease, device) pairs
-- ARGV: id, token
local id, token = unpack(ARGV, 1, 2)
local use, held = use_until_now(KEYS[3], id)

leave(4, id, token)
redis.call('HDEL', KEYS[1], id)
redis.call('HDEL', beside(KEYS[1], 'projects'), id)
redis.call('ZREM', KEYS[2], id)
redis.call('HDEL', KEYS[3], id)
store_use(KEYS[3], use, held)
return 1
