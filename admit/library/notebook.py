"""What can be told of the notebook, or the IPython shell, that this process runs."""

import os
import sys
from typing import Any


def present_cell() -> int | None:
    """The number of the cell that is running, which is new at each run. None in a script."""
    return getattr(_shell(), "execution_count", None)


def notebook_name() -> str | None:
    """In a kernel, its notebook's file as VS Code or Jupyter names it, or else `notebook-PID`."""
    if not hasattr(shell := _shell(), "kernel"):
        return None
    path = str(shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME"))
    return os.path.basename(path) if path.endswith(".ipynb") else f"notebook-{os.getpid()}"


def _shell() -> Any:
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find() if find else None
