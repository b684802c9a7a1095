-- A runner's one call. It is safe to repeat, and it rebuilds whatever Redis has lost. In order:
--
--   refusal                  turn away a call for another sweep, or one that arrives out of order
--   recreate_sweep           if Redis has lost the sweep, make it again
--   restore_extension        if it has lost an extension, make that again
--   hold_after_loss          after any loss, hand out no trial until the runners have reported
--   record_results           store the attempts that the runner has finished
--   record_running           store those that it runs, and find those given to others meanwhile
--   settle_unmentioned       deal with trials that Redis gave it, and that it does not mention
--   tick                     note that the runner is alive
--   give_back_silent         make the trials of silent runners pending again
--   take_trial               give it a trial, if it asks for one
--   save                     store the runner and the sweep, and put their expiry off
--
-- KEYS: index, meta, trials, returned, failed, runners, deadlines, hosts (see SweepKeys)
-- ARGV: JSON with format, id, identity, earlier (see sweep_join.lua), runner, host, keep_ms, joined_at,
--   session and serial (to tell a call that arrives late), patience_ms (--requeue-after),
--   offset (how many of its journal's results come before these), results, caught_up (whether they
--   are its last), running (its attempts), leaving, take (a new attempt, less its trial),
--   gave_up (a GaveUp, as text, if its host takes no more trials),
--   for_orphans (whether the runner is dead, and its trials' parent calls for it), and
--   code and code_id, if it has a snapshot: it then gets a trial only if that is the sweep's
-- Returns JSON: verdict ('ok', 'newer', 'late' or 'replaced'), epoch, offset (how many results
--   Redis has), total, running, done, failed, held, none_known (whether the pending trials are all
--   beyond the runner's definition), superseded, taken, cancelled_at, cancelled_by and code.
-- The report that finishes the sweep is announced on the channel named as `meta`.
local index, meta, trials, returned, failed, runners, deadlines, hosts = unpack(KEYS)
local call = cjson.decode(ARGV[1])
local identity = call.identity
drop_what_is_outdated(identity.epoch, call.joined_at)

-- After a loss no trial is handed out for this long, so that every runner can say what it knows.
local HOLD_MS = 6000
-- The most that one report moves the sweep's clock, so that Redis's downtime is nobody's silence.
local LONGEST_TICK_MS = 1500
-- These two bound the time for which one call keeps Redis busy.
local MOST_SILENT_RUNNERS, MOST_TRIALS_SKIPPED = 10, 5000

-- The fields of the hash `meta`.
local sweep, flat = {}, redis.call('HGETALL', meta)
for i = 1, #flat, 2 do sweep[flat[i]] = flat[i + 1] end

local function number(field) return tonumber(sweep[field]) or 0 end

-- The JSON object in a field of a hash, or nil if that is missing or junk.
local function read(hash, field)
  local ok, record = pcall(cjson.decode, redis.call('HGET', hash, field) or '')
  return ok and type(record) == 'table' and record or nil
end

---- Attempts ----

-- By state, the sorted set that lists the trials in it.
local sets = {pending = returned, failed = failed}

-- Add `change` to the sweep's and the host's count of the attempt's state.
local function count(attempt, change)
  if attempt.state == 'pending' then return end
  sweep[attempt.state] = redis.call('HINCRBY', meta, attempt.state, change)
  redis.call('HINCRBY', hosts, attempt.state .. ':' .. attempt.host, change)
end

-- Make this the latest attempt of its trial, and keep the counts and the sets in step.
local function put(attempt)
  local trial = whole(attempt.trial)
  local old = read(trials, trial)
  if old then
    count(old, -1)
    if sets[old.state] then redis.call('ZREM', sets[old.state], trial) end
  end
  count(attempt, 1)
  if sets[attempt.state] then redis.call('ZADD', sets[attempt.state], trial, trial) end
  redis.call('HSET', trials, trial, cjson.encode(attempt))
end

-- Whether an attempt that a runner reports replaces the one that is stored for its trial.
local function prevails(new, old)
  if not old then return true end
  if old.state == 'done' or new.number < old.number then return false end
  if new.number > old.number or new.state == 'done' then return true end
  -- The same attempt: it has ended, or its runner is back, or its failure is taken back.
  return new.token == old.token and (old.state == 'running' or old.ending == 'lost' or new.ending == 'excused')
end

-- Make a trial pending again, if it is still running under this token.
local function give_back(trial, token)
  local attempt = read(trials, trial)
  if attempt and attempt.state == 'running' and attempt.token == token then
    attempt.state, attempt.ending = 'pending', 'lost'
    put(attempt)
  end
end

---- The steps. `me` is the calling runner's record; its `trials` maps each trial to a token. ----

-- The reply to a call that must change nothing, or nil.
local function refusal(me)
  if number('format') > call.format then return {verdict = 'newer'} end
  local related = sweep.digest == identity.digest or is_among(identity.digest, sweep.earlier)
    or is_among(sweep.digest, call.earlier)
  if sweep.format and (not related or number('epoch') ~= identity.epoch) then
    return {verdict = 'replaced', epoch = number('epoch')}
  end
  if me and me.session == call.session and me.serial > call.serial then return {verdict = 'late'} end
end

local function recreate_sweep()
  sweep.server, sweep.total = 'lost', identity.total
  redis.call('HSET', meta, 'format', call.format, 'user', identity.user, 'name', identity.name,
    'digest', identity.digest, 'total', identity.total, 'epoch', whole(identity.epoch))
  redis.call('UNLINK', unpack(KEYS, 3))
end

local function restore_extension()
  sweep.total = identity.total
  redis.call('HSET', meta, 'digest', identity.digest, 'total', identity.total, 'earlier', call.earlier)
end

-- Start or prolong the pause that follows a loss of data. Returns whether it is in force.
-- A restart or a failover may have dropped the last writes, and shows as a new server id.
local function hold_after_loss()
  local info = redis.pcall('INFO', 'server')
  local server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
  local newly_alone = call.serial == 1 and redis.call('ZCARD', deadlines) <= 1
  local lost = sweep.server == 'lost' or (sweep.server and sweep.server ~= server and not newly_alone)
  if lost or (number('held_until') > now and not call.caught_up) then sweep.held_until = now + HOLD_MS end
  sweep.server = server
  return number('held_until') > now
end

-- Store the results that Redis lacks. Returns whether it now has the runner's whole journal.
local function record_results(me)
  -- A crash of the runner's machine can shorten its journal.
  if me.session ~= call.session then me.offset = math.min(me.offset, call.offset) end
  if call.offset <= me.offset then -- else there is a gap, and the runner sends earlier ones next
    for i = me.offset - call.offset + 1, #call.results do
      local result = call.results[i]
      if prevails(result, read(trials, whole(result.trial))) then put(result) end
      me.offset = me.offset + 1
    end
  end
  return call.caught_up and me.offset >= call.offset + #call.results
end

-- Returns the runner's tokens by trial, and the tokens whose trials have been started again.
local function record_running()
  local mine, superseded = {}, {}
  for _, attempt in ipairs(call.running) do
    local trial = whole(attempt.trial)
    local old = read(trials, trial)
    local unchanged = old and old.state == 'running' and old.token == attempt.token
    if old and old.number > attempt.number then
      superseded[#superseded + 1] = attempt.token
    elseif prevails(attempt, old) and not unchanged then
      put(attempt)
    end
    mine[trial] = attempt.token
  end
  return mine, superseded
end

-- Give such a trial back, unless its result may be in a later call: then it is added to `mine`.
-- If this very call has taken it already, and the reply was dropped, that attempt is returned.
local function settle_unmentioned(me, mine, caught_up)
  local taken
  for trial, token in pairs(me.trials) do
    if call.take and token == call.take.token then
      taken, mine[trial] = read(trials, trial), token
    elseif not mine[trial] then
      if caught_up then give_back(trial, token) else mine[trial] = token end
    end
  end
  return taken
end

-- Move on the clock by which silence is timed, and put this runner's deadline off.
local function tick()
  sweep.clock = number('clock') + math.max(math.min(now - number('heard'), LONGEST_TICK_MS), 0)
  redis.call('ZADD', deadlines, whole(sweep.clock + call.patience_ms), call.runner)
end

local function give_back_silent()
  local ids = redis.call('ZRANGEBYSCORE', deadlines, 0, whole(sweep.clock), 'LIMIT', 0, MOST_SILENT_RUNNERS)
  for _, id in ipairs(ids) do
    local silent = read(runners, id)
    for trial, token in pairs(silent and silent.trials or {}) do give_back(trial, token) end
    redis.call('ZREM', deadlines, id)
  end
end

-- The first trial that was given back. A runner that has missed an extension knows only some.
local function first_returned()
  return redis.call('ZRANGEBYSCORE', returned, 0, whole(identity.total - 1), 'LIMIT', 0, 1)[1]
end

-- The first trial that was given back, else the first that has never started, else nil.
-- Results that were restored after a loss can lie ahead of the cursor, and are skipped.
local function next_trial()
  local first = first_returned()
  if first then return tonumber(first) end
  for _ = 1, MOST_TRIALS_SKIPPED do
    local trial = number('cursor')
    if trial >= identity.total then return nil end
    sweep.cursor = trial + 1
    if not read(trials, whole(trial)) then return trial end
  end
end

-- Start the call's new attempt on the next trial, and return it. Nil if there is no trial.
local function take_trial(mine)
  local trial = next_trial()
  if not trial then return nil end
  local old, attempt = read(trials, whole(trial)) or {number = 0}, call.take
  attempt.trial, attempt.number, attempt.failures = trial, old.number + 1, old.failures
  put(attempt)
  mine[whole(trial)] = attempt.token
  return attempt
end

local function save(me, mine)
  if call.leaving and not next(mine) then redis.call('ZREM', deadlines, call.runner) end
  me.host, me.session, me.serial, me.trials = call.host, call.session, call.serial, mine
  me.heard = call.for_orphans and (me.heard or 0) or now
  redis.call('HSET', runners, call.runner, cjson.encode(me))
  if call.gave_up then redis.call('HSET', hosts, 'gave_up:' .. call.host, call.gave_up) end
  redis.call('HSET', meta, 'server', sweep.server, 'heard', whole(now), 'clock', whole(sweep.clock),
    'cursor', whole(number('cursor')), 'held_until', whole(number('held_until')))
  redis.call('ZADD', index, whole(now), call.id)
  for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, whole(call.keep_ms)) end
end

---- The call ----

local me = read(runners, call.runner)
local refused = refusal(me)
if refused then return cjson.encode(refused) end
if not sweep.format then
  recreate_sweep()
  me = nil
end
if call.earlier ~= '' and (not sweep.format or is_among(sweep.digest, call.earlier)) then
  restore_extension()
end
me = me or {offset = 0, trials = {}}
if call.code and not sweep.code then
  sweep.code, sweep.code_id = call.code, call.code_id
  redis.call('HSET', meta, 'code', call.code, 'code_id', call.code_id)
end

local held = hold_after_loss()
local caught_up = record_results(me)
local mine, superseded = record_running()
local taken = settle_unmentioned(me, mine, caught_up)
tick()
if not held then give_back_silent() end
local cancelled = number('cancelled_at') > call.joined_at
local may_take = caught_up and not held and not cancelled and (not call.code or call.code_id == sweep.code_id)
if call.take and not taken and may_take then taken = take_trial(mine) end
save(me, mine)
if #call.results > 0 and number('done') + number('failed') >= number('total') then
  redis.pcall('PUBLISH', meta, '') -- only a hint, so an ACL may forbid it
end
local none_known = identity.total < number('total') and number('cursor') >= identity.total and not first_returned()

return cjson.encode({
  verdict = 'ok', offset = me.offset, held = held, superseded = superseded, taken = taken,
  total = number('total'), none_known = none_known,
  running = number('running'), done = number('done'), failed = number('failed'),
  cancelled_at = number('cancelled_at'), cancelled_by = sweep.cancelled_by, code = sweep.code,
})
