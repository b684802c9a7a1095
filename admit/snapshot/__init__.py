"""Snapshots of a project's code, and running a command as if its files were still those."""
