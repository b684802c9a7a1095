"""The `admit` command: one thin module for each subcommand.

Each imports what it needs inside its function, so that `--help` and completion stay quick.
"""

import gc

# Imports leave no garbage, and looking for it slows the start. This comes before click's import.
gc.set_threshold(25_000, 3, 3)
