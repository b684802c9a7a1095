"""Readings as Prometheus metrics.

Each collector is built anew for each snapshot, so the series of whatever has ended disappear.
"""
