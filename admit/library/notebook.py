"""What can be told of the notebook, or the IPython shell, that this process runs."""

import sys
from typing import Any


def present_cell() -> int | None:
    """The number of the cell that is running, which is new at each run. None in a script."""
    return getattr(_shell(), "execution_count", None)


def _shell() -> Any:
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find() if find else None
