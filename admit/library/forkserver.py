"""Giving the children of multiprocessing's fork server the present lease's variables.

They are forks of a server, which keeps the environment that it was started with. So without this
they would all have the devices of whichever lease was held then.
"""

import functools
import os
from typing import Any

from admit.admission.environment import JOB_VARIABLES

# This runs in the child before its `sys.path` is set, so it can't be a function of admit's.
_SET_THEM = """
import os
for name, value in variables.items():
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
"""


class _PresentVariables:
    """Unpickling it sets the lease's variables to what they were when it was pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_SET_THEM, {"variables": {n: os.environ.get(n) for n in JOB_VARIABLES}})


@functools.cache
def pass_variables_to_children() -> None:
    """From now on, add them to what each child unpickles before anything else.

    multiprocessing has no hook for that, so this wraps the function that gathers it.
    """
    from multiprocessing import spawn

    gather = spawn.get_preparation_data

    @functools.wraps(gather)
    def with_variables(name: str) -> dict[str, Any]:
        return gather(name) | {"admit": _PresentVariables()}

    spawn.get_preparation_data = with_variables
