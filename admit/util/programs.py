"""admit's own small programs: how to start one, and how to know one in the process table.

A job that outlasts an upgrade starts some of them from the new files, so no name ever changes.
"""

import sys
from collections.abc import Sequence

ADMIT = "admit.cli.main"
NVML_HELPER = "admit.gpu.helper"
TAKEOVER = "admit.job.takeover"
RESERVATION_WATCHER = "admit.manage.reservation_watcher"
RUNNER = "admit.batch.runner.main"
# `pkill -f admit` must not end it along with its holder, so this name lacks that word.
STAND_IN = "gpu-lease-stand-in"


def python_code(module: str, function: str = "main") -> str:
    """The code for `python -S -c` that calls a function of admit's, with this process's path."""
    # The script's own folder may hold a `json.py` or the like, so it goes last.
    path = [entry for entry in sys.path[1:] + sys.path[:1] if entry and isinstance(entry, str)]
    return f"import sys; sys.path[:] = {path!a}; import {module} as m; m.{function}()"


def is_own_program(command: Sequence[str]) -> bool:
    """Whether a command line is that of one of these programs, and so no part of a job."""
    return any(
        name == word or f"import {name} as m;" in word
        for word in command[:6]
        for name in (NVML_HELPER, TAKEOVER, RESERVATION_WATCHER, RUNNER, STAND_IN)
    )
