-- Read a user's recent use, and the rules that it is read by.
-- KEYS: the user's usage
-- Returns what `standing` in the prelude does.
return standing(KEYS[1], true)
