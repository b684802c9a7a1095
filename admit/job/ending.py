"""Ending a job so that it can save a checkpoint.

SIGTERM goes down the job's tree, but stops at a program that handles it: PyTorch, for one, can't
save once its loader's workers have died. Those beneath it get SIGTERM when it has ended, or two
thirds of the way through `kill_after`. At the end of that time, all get SIGKILL.
"""

import signal
import time
from collections.abc import Callable

import psutil

from admit.job import tree

STEP_SECONDS = 0.05
"""How often to call `Ending.step`."""


class Ending:
    """One job's ending, which begins when this is made. Call `step` until all have gone.

    `everyone` gives the job's processes as they are at that moment.
    """

    def __init__(self, everyone: Callable[[], set[psutil.Process]], kill_after: float) -> None:
        self._everyone = everyone
        now = time.monotonic()
        self._spare_until, self._kill_at = now + kill_after * 2 / 3, now + kill_after
        processes = everyone()
        # What a handler starts from now on may be its clean-up, and gets no SIGTERM.
        self._unwarned = set(processes)
        handlers = filter(tree.handles_sigterm, processes)
        self._beneath = {handler: tree.descendants(handler.pid) for handler in handlers}
        self.killing = False
        self._warn()
        tree.send(processes, signal.SIGCONT)

    def step(self) -> None:
        if time.monotonic() >= self._kill_at:
            self.killing = True
            tree.send(self._everyone(), signal.SIGKILL)
        elif self._unwarned:
            self._warn()

    def hurry(self) -> None:
        """Have the next step send SIGKILL."""
        self._kill_at = 0

    def _warn(self) -> None:
        """Send SIGTERM to each process that has not had it, and is no longer spared."""
        spared: set[psutil.Process] = set()
        if time.monotonic() < self._spare_until:
            spared.update(*(found for p, found in self._beneath.items() if tree.is_running(p)))
        tree.send(self._unwarned - spared, signal.SIGTERM)
        self._unwarned &= spared
