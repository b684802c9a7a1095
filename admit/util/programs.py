"""Starting one of admit's own small programs, with the Python and the packages of this process."""

import sys


def python_code(module: str, function: str = "main") -> str:
    """What to give `python -S -c` to call a function of admit's."""
    # The script's own folder may hold a `json.py` or the like, so it goes last.
    path = [entry for entry in sys.path[1:] + sys.path[:1] if entry and isinstance(entry, str)]
    return f"import sys; sys.path[:] = {path!a}; import {module} as m; m.{function}()"
