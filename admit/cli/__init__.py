"""The `admit` command: one thin module for each subcommand.

Each imports what it needs inside its function, so that `--help` and completion stay quick.
"""
