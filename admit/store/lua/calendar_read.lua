-- Read the pool's bookings, ended ones too. It writes nothing.
-- KEYS: calendar, its stamp
-- ARGV: texts of which a record must contain one, such as a host's cards; none for every record
-- Returns {the stamp or '', the records with a line break between them}.
local found = {}
for _, record in ipairs(redis.call('HVALS', KEYS[1])) do
  local is_wanted = #ARGV == 0
  for _, text in ipairs(ARGV) do is_wanted = is_wanted or string.find(record, text, 1, true) end
  if is_wanted then found[#found + 1] = record end
end
return {redis.call('GET', KEYS[2]) or '', table.concat(found, '\n')}
