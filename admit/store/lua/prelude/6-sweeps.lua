-- A sweep's record that came from a backup gives way to a machine that knows of a later run.
-- It is given the machine's epoch, and when it joined or its part was submitted, if it has or was.
-- KEYS are the sweep's (see SweepKeys).
local function drop_what_is_outdated(epoch, joined_at)
  local meta = KEYS[2]
  local server, its_epoch, its_joined_at = unpack(redis.call('HMGET', meta, 'server', 'epoch', 'joined_at'))
  if server ~= 'restored' then return end
  if epoch > (tonumber(its_epoch) or 0) then -- the sweep has been restarted
    redis.call('UNLINK', unpack(KEYS, 2))
  elseif joined_at and joined_at > (tonumber(its_joined_at) or 0) then -- it may have taken new code
    redis.call('HDEL', meta, 'code', 'code_id')
  end
end
