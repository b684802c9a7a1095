-- Read a user's recent use, and the rules that it is read by.
-- KEYS: the user's account
-- ARGV: the user
-- Returns what `standing` in the prelude does.
return standing(account_of(ARGV[1]), true)
