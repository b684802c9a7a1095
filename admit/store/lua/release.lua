-- End a claim: its holder's release, another's with proof of its death, or the record of an expiry.
-- KEYS: the user's account, claims, released, cancels, activity, history, the host's endings,
--       then (lease, device) pairs
-- ARGV: user, id, token, mode, the record for the history ('' for a claim that never started)
--   mode 'ended': the record says when. 'died': it ended at some time before its deadline.
--   'expired': act only if it is still lapsed, and let a holder that was merely stopped return.
--   'afar': as 'ended', but its host has yet to hear, so its cancellation stays.
-- Returns 1 if this call ended it, else 0.
local deadlines, policy, _, usage, claims, released, cancels, activity, history, endings = unpack(KEYS, 1, 10)
local user, id, token, mode, record = unpack(ARGV, 1, 5)
local account = account_of(user)

local deadline = tonumber(redis.call('ZSCORE', deadlines, id))
if mode == 'expired' and not (deadline and deadline <= now) then return 0 end
local seen = redis.call('HGET', activity, id) or ''
local use, held
if redis.call('HGET', usage, id) then use, held = use_until_now(account, id) end

redis.call('ZREM', deadlines, id)
for _, hash in ipairs({claims, usage, activity}) do redis.call('HDEL', hash, id) end
leave(11, id, token)
if use then store_use(account, use, held) end
if mode == 'ended' or mode == 'died' then redis.call('HDEL', cancels, id) end
if mode ~= 'expired' and not redis.call('SET', released, '', 'NX', 'PX', 600000) then return 0 end

-- Add it to the history, unless it is a death with no deadline: that was recorded as an expiry.
if record ~= '' and (deadline or mode == 'ended') then
  local entry = {'lease', record, 'deadline', whole(deadline or now), 'activity', seen}
  remember(history, policy, unpack(entry))
  redis.call('XADD', endings, 'MAXLEN', '~', 1000, '*', unpack(entry))
  redis.call('PEXPIRE', endings, 86400000)
end
return 1
