-- Move some of the history that releases before 0.3 stored; see prelude/4-migration.lua.
-- KEYS: history, policy
-- Returns 1 if there may be more to move, else 0.
if migrate_history(KEYS[1], 1000) ~= KEYS[1] then return 1 end
trim(KEYS[1], keep_ms(KEYS[2]))
return 0
