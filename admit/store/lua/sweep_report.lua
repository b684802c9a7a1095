-- A runner's one call: deliver results, show that it is alive, give back the trials of silent
-- runners, and perhaps take a trial. Safe to repeat, and it rebuilds whatever Redis has lost.
-- KEYS: index, meta, trials, returned, failed, runners, deadlines, hosts
-- ARGV: JSON with format, id, identity, runner, host, keep_ms, joined_at,
--   session and serial (to tell a call that arrives late), patience_ms (--requeue-after),
--   offset (how many of its journal's results come before these), results, caught_up (whether they
--   are its last), running (its attempts), leaving, and take (a new attempt, less its trial)
-- Returns JSON: verdict ('ok', 'newer', 'late' or 'replaced'), epoch, offset (how many results
--   Redis has), running, done, failed, held, superseded, taken, cancelled_at and cancelled_by.
local index, meta, trials, returned, failed, runners, deadlines, hosts = unpack(KEYS)
local call = cjson.decode(ARGV[1])
local identity = call.identity

-- After a loss no trial is handed out for this long, so that every runner can say what it knows.
local HOLD_MS = 6000
-- Silence is timed by a clock that only reports move, so that Redis's downtime doesn't count.
local LONGEST_TICK_MS = 1500

local sweep, flat = {}, redis.call('HGETALL', meta)
for i = 1, #flat, 2 do sweep[flat[i]] = flat[i + 1] end
local function number(field) return tonumber(sweep[field]) or 0 end

local function read(hash, field)
  local ok, record = pcall(cjson.decode, redis.call('HGET', hash, field) or '')
  return ok and type(record) == 'table' and record or nil
end

if number('format') > call.format then return cjson.encode({verdict = 'newer'}) end
if sweep.format and (sweep.digest ~= identity.digest or number('epoch') ~= identity.epoch) then
  return cjson.encode({verdict = 'replaced', epoch = number('epoch')})
end
local me = read(runners, call.runner) or {offset = 0, trials = {}}
if me.session == call.session and me.serial > call.serial then return cjson.encode({verdict = 'late'}) end

if not sweep.format then
  sweep.server = 'lost'
  redis.call('HSET', meta, 'format', call.format, 'user', identity.user, 'name', identity.name,
    'digest', identity.digest, 'total', identity.total, 'epoch', whole(identity.epoch))
  redis.call('UNLINK', unpack(KEYS, 3))
  me = {offset = 0, trials = {}}
end

-- A restart or a failover may have dropped the last writes, and changes the server's id.
local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
local held_until = number('held_until')
local newly_alone = call.serial == 1 and redis.call('ZCARD', deadlines) <= 1
local lost = sweep.server == 'lost' or (sweep.server and sweep.server ~= server and not newly_alone)
if lost or (held_until > now and not call.caught_up) then held_until = now + HOLD_MS end
local clock = number('clock') + math.max(math.min(now - number('heard'), LONGEST_TICK_MS), 0)
local cursor = number('cursor')

local sets = {pending = returned, failed = failed}
local function tally(attempt, change)
  if attempt.state == 'pending' then return end
  sweep[attempt.state] = redis.call('HINCRBY', meta, attempt.state, change)
  redis.call('HINCRBY', hosts, attempt.state .. ':' .. attempt.host, change)
end

local function put(attempt)
  local trial = whole(attempt.trial)
  local old = read(trials, trial)
  if old then
    tally(old, -1)
    if sets[old.state] then redis.call('ZREM', sets[old.state], trial) end
  end
  tally(attempt, 1)
  if sets[attempt.state] then redis.call('ZADD', sets[attempt.state], trial, trial) end
  redis.call('HSET', trials, trial, cjson.encode(attempt))
end

-- Whether a runner's word on an attempt goes over what is recorded of its trial.
local function prevails(new, old)
  if not old then return true end
  if old.state == 'done' or new.number < old.number then return false end
  if new.number > old.number or new.state == 'done' then return true end
  return new.token == old.token and (old.state == 'running' or old.ending == 'lost' or new.ending == 'excused')
end

local function give_back(trial, token)
  local attempt = read(trials, trial)
  if attempt and attempt.state == 'running' and attempt.token == token then
    attempt.state, attempt.ending = 'pending', 'lost'
    put(attempt)
  end
end

-- A crash of the runner's machine can shorten its journal.
if me.session ~= call.session then me.offset = math.min(me.offset, call.offset) end
if call.offset <= me.offset then
  for i = me.offset - call.offset + 1, #call.results do
    local result = call.results[i]
    if prevails(result, read(trials, whole(result.trial))) then put(result) end
    me.offset = me.offset + 1
  end
end
local caught_up = call.caught_up and me.offset >= call.offset + #call.results

local mine, superseded, taken = {}, {}, nil
for _, attempt in ipairs(call.running) do
  local trial = whole(attempt.trial)
  local old = read(trials, trial)
  if old and old.number > attempt.number then
    superseded[#superseded + 1] = attempt.token
  elseif prevails(attempt, old) and not (old and old.state == 'running' and old.token == attempt.token) then
    put(attempt)
  end
  mine[trial] = attempt.token
end
for trial, token in pairs(me.trials) do
  if call.take and token == call.take.token then
    taken, mine[trial] = read(trials, trial), token -- the reply to this call was dropped
  elseif not mine[trial] then
    if caught_up then give_back(trial, token) else mine[trial] = token end
  end
end

redis.call('ZADD', deadlines, whole(clock + call.patience_ms), call.runner)
if held_until <= now then
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', deadlines, 0, whole(clock), 'LIMIT', 0, 10)) do
    local silent = read(runners, id)
    for trial, token in pairs(silent and silent.trials or {}) do give_back(trial, token) end
    redis.call('ZREM', deadlines, id)
  end
end

-- Trials that were given back come first. Restored results can lie ahead of the cursor.
local function next_trial()
  local first = redis.call('ZRANGE', returned, 0, 0)[1]
  if first then return tonumber(first) end
  for _ = 1, 5000 do
    if cursor >= identity.total then return nil end
    cursor = cursor + 1
    if not read(trials, whole(cursor - 1)) then return cursor - 1 end
  end
end

local may_take = call.take and not taken and caught_up and held_until <= now
local trial = may_take and number('cancelled_at') <= call.joined_at and next_trial()
if trial then
  local old = read(trials, whole(trial)) or {number = 0}
  taken = call.take
  taken.trial, taken.number, taken.failures = trial, old.number + 1, old.failures
  put(taken)
  mine[whole(trial)] = taken.token
end

if call.leaving and not next(mine) then redis.call('ZREM', deadlines, call.runner) end
me.host, me.heard, me.session, me.serial, me.trials = call.host, now, call.session, call.serial, mine
redis.call('HSET', runners, call.runner, cjson.encode(me))
redis.call('HSET', meta, 'server', server, 'heard', whole(now), 'clock', whole(clock),
  'cursor', whole(cursor), 'held_until', whole(held_until))
redis.call('ZADD', index, whole(now), call.id)
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, whole(call.keep_ms)) end

return cjson.encode({
  verdict = 'ok', offset = me.offset, held = held_until > now, superseded = superseded, taken = taken,
  running = number('running'), done = number('done'), failed = number('failed'),
  cancelled_at = number('cancelled_at'), cancelled_by = sweep.cancelled_by,
})
