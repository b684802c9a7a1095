"""Readings as Prometheus metrics. A collector is built anew for each page, so ended things go."""
