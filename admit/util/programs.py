"""admit's own small programs: how to start one, and how to know one in the process table."""

import os
import shutil
import sys
from collections.abc import Sequence

from admit import release

ADMIT = "admit.cli.main"
NVML_HELPER = "admit.gpu.helper"
TAKEOVER = "admit.job.takeover"
PASSWORD_TIMER = "admit.manage.password_timer"
RESERVATION_WATCHER = "admit.manage.reservation_watcher"
RUNNER = "admit.batch.runner.main"
SLURM_PROGRAMS = "admit.batch.slurm.programs"
TRIAL_PARENT = "admit.dispatch.parent"
# `pkill -f admit` must not end it along with its holder, so this name lacks that word.
STAND_IN = "gpu-lease-stand-in"

PYTHONS = sys.executable, os.path.realpath(sys.executable), "python3"
"""The first of these that is still there runs admit's programs: this one, the one that its virtual
environment was made from, or the machine's."""

_AFRESH = (
    "[sys.modules.pop(n) for n in list(sys.modules) if n.split('.')[0] == 'admit']; "
    "sys.path_importer_cache.clear()"
)
"""If the copy's disk goes away in the middle of loading, this begins again with what is there."""


def python_command(module: str, *options: str, function: str = "main") -> list[str]:
    """The command that calls a function of admit's, in this process's release."""
    python = next(filter(shutil.which, PYTHONS), sys.executable)
    return [python, "-S", *options, "-c", python_code(module, function)]


def python_code(module: str, function: str = "main") -> str:
    """The code for `python -S -c` in `python_command`."""
    # The script's own folder may hold a `json.py` or the like, so it goes last.
    inherited = [entry for entry in sys.path[1:] + sys.path[:1] if entry and isinstance(entry, str)]
    path = f"[*{release.import_path()!a}, *filter(None, sys.path), *{inherited!a}]"
    # Imports leave no garbage, and looking for it slows the start.
    start = f"import gc, sys; gc.set_threshold(10_000, 3, 3); sys.path[:] = dict.fromkeys({path})"
    load = f"import {module} as m;"
    return f"{start}\ntry: {load}\nexcept (ImportError, OSError): {_AFRESH}; {load}\nm.{function}()"


def is_own_program(command: Sequence[str]) -> bool:
    """Whether a command line is that of one of these programs, and so no part of a job."""
    return any(
        name == word or f"import {name} as m;" in word
        for word in command[:6]
        for name in (NVML_HELPER, TAKEOVER, PASSWORD_TIMER, RESERVATION_WATCHER, RUNNER, STAND_IN)
    )
