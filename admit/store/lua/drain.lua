-- Record a drain, unless it has been ended since a host took its copy.
-- KEYS: the host's drains, undrained, history, policy
-- ARGV: id, record, the act as JSON
-- Returns 1, or 0 if it has been ended.
if redis.call('ZSCORE', KEYS[2], ARGV[1]) then return 0 end
if redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2]) == 1 then remember(KEYS[3], KEYS[4], 'act', ARGV[3]) end
return 1
