-- Create a sweep, join it, extend it, or start it afresh.
-- KEYS: index, meta, trials, returned, failed, runners, deadlines, hosts
-- ARGV: JSON with format, id, identity (whose epoch is the journal's), runner, host, restart,
--   earlier (the digests that this definition extends, with spaces between),
--   may_create (false if the journal has another definition), has_results, keep_ms, alive_ms and,
--   from a part of a submitted sweep, ticket_at (when that was submitted); from a runner that has
--   chosen its code, also code, code_id, fingerprints and replaces (see CodeTerms)
-- Returns JSON: verdict ('ok', 'newer', 'changed', 'busy', 'other_code' or, for a ticket, 'void'),
--   epoch, digest, now, and others (the hosts of the other runners that are alive).
local index, meta, trials, _, _, runners, deadlines, hosts = unpack(KEYS)
local call = cjson.decode(ARGV[1])
local identity = call.identity
drop_what_is_outdated(identity.epoch, call.ticket_at)
local format, digest, epoch, earlier = unpack(redis.call('HMGET', meta, 'format', 'digest', 'epoch', 'earlier'))
epoch = tonumber(epoch)

local function runner_of(id)
  local ok, runner = pcall(cjson.decode, redis.call('HGET', runners, id) or '')
  return ok and runner or {offset = 0, trials = {}, heard = 0}
end

local others = {}
local function reply(verdict)
  return cjson.encode({verdict = verdict, epoch = epoch, digest = digest, now = now, others = others})
end

if format and tonumber(format) > call.format then return reply('newer') end
for _, id in ipairs(redis.call('ZRANGE', deadlines, -1000, -1)) do
  local runner = runner_of(id)
  if id ~= call.runner and now - runner.heard < call.alive_ms then others[#others + 1] = runner.host end
end

local extends = is_among(digest, call.earlier)
-- A part that starts again may still have the definition from before an extension.
local same = digest == identity.digest or extends or (call.ticket_at and is_among(identity.digest, earlier))
local afresh = not format
if not format then
  if not (call.may_create or call.restart) then return reply('changed') end
  epoch = call.restart and now or identity.epoch
elseif call.ticket_at then
  local cancelled_at = tonumber(redis.call('HGET', meta, 'cancelled_at')) or 0
  if not same or epoch ~= identity.epoch or cancelled_at > call.ticket_at then return reply('void') end
elseif #others > 0 then
  -- The same line, --restart and all, is typed on every machine: only the first restarts.
  if call.restart and not (same and epoch > 0) then return reply('busy') end
  if not same then return reply('changed') end
elseif call.restart or (not same and redis.call('EXISTS', trials) == 0) then
  afresh, epoch = true, math.max(now, epoch + 1)
elseif not same then
  return reply('changed')
end

local code_id = not afresh and redis.call('HGET', meta, 'code_id')
if call.code and code_id and code_id ~= call.code_id and code_id ~= call.replaces then return reply('other_code') end

if afresh then
  redis.call('UNLINK', unpack(KEYS, 2))
  redis.call('HSET', meta, 'format', call.format, 'user', identity.user, 'name', identity.name,
    'digest', identity.digest, 'total', identity.total, 'epoch', whole(epoch))
  -- Mark it as lost if this machine has results, so that others can report theirs first.
  if call.has_results and not call.restart then redis.call('HSET', meta, 'server', 'lost') end
end
if call.earlier ~= '' and (afresh or extends) then
  redis.call('HSET', meta, 'digest', identity.digest, 'total', identity.total, 'earlier', call.earlier)
end
if call.code then
  redis.call('HSET', meta, 'code', call.code, 'code_id', call.code_id)
  redis.call('HSET', runners, 'fingerprints', call.fingerprints) -- every report reads all of `meta`
end
-- This begins a run, and each run has its hooks. A submitted sweep's run began at its submission.
if #others == 0 and not call.ticket_at then
  redis.call('HDEL', meta, 'on_start', 'on_end')
  local flat = redis.call('HGETALL', hosts)
  for i = 1, #flat, 2 do
    if string.match(flat[i], '^gave_up:') then redis.call('HDEL', hosts, flat[i]) end
  end
end
redis.call('HDEL', hosts, 'gave_up:' .. call.host)
local me = runner_of(call.runner)
me.host, me.heard = call.host, now
redis.call('HSET', runners, call.runner, cjson.encode(me))
redis.call('ZADD', deadlines, 'NX', whole((redis.call('HGET', meta, 'clock') or 0) + call.alive_ms), call.runner)
redis.call('HSET', meta, 'joined_at', whole(now))
redis.call('ZREMRANGEBYSCORE', index, 0, whole(now - call.keep_ms))
redis.call('ZADD', index, whole(now), call.id)
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, whole(call.keep_ms)) end
return reply('ok')
