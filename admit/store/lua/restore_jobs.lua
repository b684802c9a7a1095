-- Put back jobs that are over or cancelled. An ending replaces an earlier state, as its host's report
-- would. A cancel replaces nothing, since the job may have started after Redis lost that.
-- KEYS: (the job, its user's news) pairs
-- ARGV: for each job JSON with id, changed_ms, is_over, and fields as an object
-- Returns how many it put back.
local count = 0
for i, text in ipairs(ARGV) do
  local job, news, saved = KEYS[2 * i - 1], KEYS[2 * i], cjson.decode(text)
  local known = tonumber(redis.call('HGET', job, 'progress'))
  local is_later = known and saved.is_over and (tonumber(saved.fields.progress) or 0) > known
  if is_later or (not known and saved.changed_ms > now - RECORDS_LAST_MS) then
    for field, value in pairs(saved.fields) do redis.call('HSET', job, field, value) end
    if is_later then redis.call('HDEL', job, 'open') end
    announce(job, news, saved.id, not known and saved.changed_ms or nil)
    count = count + 1
  end
end
return count
