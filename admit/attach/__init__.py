"""`admit run --on`: the same `admit run`, on the first of several hosts, in this terminal."""
