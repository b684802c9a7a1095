-- Releases before 0.3 stored the history in two overlapping streams, `history` and `archive`, and
-- some leases' projects in the hash `projects`. They trim and delete those streams by rules of their
-- own, so the entries are moved to a key that they don't know.

-- A claim's record with its project from the hash, if it lacks one. The text is edited, since cjson
-- would round numbers. Within a JSON string, the quotes that are looked for would be escaped.
local function with_project(record, projects)
  local id = string.match(record, '"id":"(%x+)"')
  local project = id and not string.find(record, '"project":', 1, true) and redis.call('HGET', projects, id)
  if not project then return record end
  local field = '"project":' .. cjson.encode(project)
  local before, after = string.match(record, '^(.-"request":{)(".*)$')
  if before then return before .. field .. ',' .. after end
  return '{"request":{' .. field .. '},' .. string.sub(record, 2)
end

-- Move at most `most` entries to `history`, oldest first. Returns the stream that a new entry belongs
-- in: `history` once all are moved, and until then the old one, so that the order is kept.
-- It is safe to repeat, and also picks up what a process of those releases writes later.
local function migrate_history(history, most)
  local prefix = string.match(history, '^.-}:')
  local archive, recent, projects = prefix .. 'archive', prefix .. 'history', prefix .. 'projects'
  if redis.call('EXISTS', archive, recent, projects) == 0 then return history end

  local cursor, claims = prefix .. 'history:moved', prefix .. 'claims'
  local last = redis.call('GET', cursor) or '0'
  for _, stream in ipairs({archive, recent}) do -- an entry that is in both has one id
    for _, entry in ipairs(redis.call('XRANGE', stream, '(' .. last, '+', 'COUNT', most)) do
      local id, fields = entry[1], entry[2]
      if fields[1] == 'lease' then fields[2] = with_project(fields[2], projects) end
      -- An id is refused if `history` has a later one, as when two releases write in one millisecond.
      if type(redis.pcall('XADD', history, id, unpack(fields))) ~= 'string' then
        redis.call('XADD', history, '*', unpack(fields))
      end
      last, most = id, most - 1
    end
    if most == 0 then
      redis.call('SET', cursor, last)
      return recent
    end
  end
  local flat = redis.call('HGETALL', projects)
  for i = 1, #flat, 2 do
    local running = redis.call('HGET', claims, flat[i])
    if running then redis.call('HSET', claims, flat[i], with_project(running, projects)) end
  end
  redis.call('UNLINK', archive, archive .. ':last', recent, projects, cursor)
  return history
end
