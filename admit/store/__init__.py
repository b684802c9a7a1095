"""The second guard: Redis. Each change of state is one Lua script, and is safe to repeat."""
