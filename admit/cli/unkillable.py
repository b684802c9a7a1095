"""Queueing a job and printing its id as one step, which not even SIGKILL can split."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from admit.job.signals import Interrupted, Interrupts

_CALLING_OFF_SECONDS = 3.0


def in_own_session(work: Callable[[Interrupts], None]) -> int | None:
    """Do some work in a child that no signal for this command or its group reaches.

    The child returns None, and must go on to exit. This process returns the child's exit status.
    A signal that it can catch is passed on, and raises `Interrupted` in both.
    """
    interrupts = Interrupts()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, there is no status
    # Python would swallow a signal's exception within `fork`.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, interrupts.caught)
    if not (child := os.fork()):
        os.setsid()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        work(interrupts)
        return None
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except Interrupted as interrupted:
        deadline = time.monotonic() + _CALLING_OFF_SECONDS
        with contextlib.suppress(OSError):
            os.kill(child, interrupted.number)
            while not os.waitpid(child, os.WNOHANG)[0] and time.monotonic() < deadline:
                time.sleep(0.01)
        raise
    interrupts.restore()
    return status
