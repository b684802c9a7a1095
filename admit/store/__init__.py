"""Redis. Every change of state is one Lua script, and every script is safe to repeat."""
