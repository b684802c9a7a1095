"""Printing for a terminal or a pipe: tables, progress, JSON and CSV."""
