"""Deciding who gets what. Pure functions over plain data: nothing here reads or waits."""
