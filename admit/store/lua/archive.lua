-- Copy some of the history into the archive. It is called until all is there, once `keep_history`
-- has been raised; from then on each new entry does that.
-- KEYS: history
-- Returns 1 if there may be more to copy, else 0.
if keep_ms(KEYS[1]) <= HISTORY_MS or copy_to_archive(KEYS[1], 1000) then return 0 end
return 1
