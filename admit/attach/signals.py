"""Hearing the signals that the job would have had, if it ran here in this process's group."""

import contextlib
import os
import signal
from collections.abc import Callable

from admit.job.signals import ENDING_SIGNALS, SI_KERNEL
from admit.util.threads import start_thread

BY_KEY, TO_ADMIT, TO_THE_GROUP = "key", "admit", "group"
"""How a signal came: from the terminal, or by `kill` to this process or to its whole group."""


class Signals:
    """Make it before any thread. It blocks the signals, and gives each to `take` with how it came.

    A process can't tell `kill PID` from `kill %1` or `timeout`, which also reach a script's
    children. So a forked **witness** in the same group stands for the job, and tells what it gets.
    """

    def __init__(self, take: Callable[[int, str], None]) -> None:
        passed_on = (*ENDING_SIGNALS, signal.SIGTSTP)
        watched = {n for n in passed_on if signal.getsignal(n) != signal.SIG_IGN}  # as by `nohup`
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, {*watched, signal.SIGWINCH})
        reading, writing = os.pipe()
        parent, self._witness = os.getpid(), os.fork()
        if not self._witness:
            _be_the_witness(watched - {signal.SIGTSTP}, parent, writing)
        os.close(writing)

        def hear_own() -> None:
            while True:
                received = signal.sigwaitinfo({*watched, signal.SIGWINCH})
                if received.si_pid != os.getpid():
                    take(received.si_signo, BY_KEY if received.si_code == SI_KERNEL else TO_ADMIT)

        def hear_witness() -> None:
            while number := os.read(reading, 1):
                take(number[0], TO_THE_GROUP)

        start_thread("signals", hear_own)
        start_thread("witness", hear_witness)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.kill(self._witness, signal.SIGKILL)
            os.waitpid(self._witness, 0)


def stop_this_process(number: int, with_group: bool) -> None:
    """Stop as the job has, and return once a shell's `fg` or `bg` has ended that."""
    if with_group:
        os.killpg(0, number)
        signal.signal(number, signal.SIG_IGN)  # this discards its own, or it would stop twice
    signal.signal(number, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _be_the_witness(watched: set[signal.Signals], parent: int, pipe: int) -> None:
    try:
        os.dup2(pipe, 0)
        os.closerange(1, os.sysconf("SC_OPEN_MAX"))
        while os.getppid() == parent:
            received = signal.sigtimedwait(watched, 1)
            if received and received.si_code != SI_KERNEL and received.si_pid != parent:
                os.write(0, bytes([received.si_signo]))
    finally:
        os._exit(0)
