"""Submitted sweeps: one job on each host, its part, which runs trials there."""
