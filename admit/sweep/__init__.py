"""Sweeps: many trials, each with its own lease, run by any number of machines."""
