"""The workers that a program has started under a lease, and that outlive it.

A pool's workers keep the variables that they were born with. Whatever they are given under a later
lease runs on the earlier one's devices, so the later lease must have those same devices.
"""

import sys
from typing import Any, NamedTuple

from admit.errors import AdmitError


class Tie(NamedTuple):
    """The devices of an earlier lease, and the pids of the live workers that were born under it."""

    uuids: tuple[str, ...]
    pids: tuple[int, ...]

    def refusal(self) -> AdmitError:
        """It is no `Impossible`, since a fallback on the CPU would not stop the workers either."""
        return AdmitError(
            f"a worker (pid {self.pids[0]}) that was started under an earlier lease would go on "
            "using that lease's devices, and this request can't have just those",
            "close its pool before the lease ends, and make a new one inside each lease",
        )


def live_workers() -> set[Any]:
    """This process's children by multiprocessing, `concurrent.futures` or joblib."""
    if not (multiprocessing := sys.modules.get("multiprocessing")):
        return set()
    return {child for child in multiprocessing.active_children() if "Manager-" not in child.name}


def present_tie(born_under: dict[Any, tuple[str, ...]]) -> Tie | None:
    """`born_under` has the UUIDs that each worker was given. Those that have ended leave it."""
    for ended in born_under.keys() - live_workers():
        del born_under[ended]
    if not born_under:
        return None
    return Tie(next(iter(born_under.values())), tuple(worker.pid for worker in born_under))
