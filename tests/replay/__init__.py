"""Driving the real planner through a trace of jobs, in virtual time. See `tests/bench/replay`."""
