"""Taking signals while jobs wait or run, and ending this process as its job ended."""

import contextlib
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import NoReturn

_STOPPING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
SI_KERNEL = 128
"""The `si_code` of a signal that the kernel has sent, as for a key or a hang-up."""

ENDING_SIGNALS = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
)


class Interrupted(BaseException):
    """A signal that would have ended this process. It unwinds, so that nothing is left behind."""

    def __init__(self, number: int) -> None:
        self.number = number


class Interrupts:
    """Turns the first ending signal into `Interrupted`, or keeps them all for the job."""

    def __init__(self) -> None:
        self.deferred: list[int] = []
        self.deferring = False
        # Leave ignored signals alone, or `nohup` would not reach the job: exec resets a handler.
        self.caught = [n for n in ENDING_SIGNALS if signal.getsignal(n) != signal.SIG_IGN]
        self._before = {number: signal.signal(number, self._handle) for number in self.caught}

    def restore(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.deferring:
            self.deferred.append(number)
            return
        self.deferring = True  # a second Ctrl-C must not cut the cleaning up short
        raise Interrupted(number)


def exit_as(status: int) -> NoReturn:
    """Exit with `status` or, if it is negative, by that signal: a shell loop tells them apart."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()  # stderr is unbuffered, and a blocked write may hold its lock
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core that matters is the job's
        with contextlib.suppress(OSError, ValueError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
        status = 128 - status  # reached as a container's pid 1, which that signal can't end
    os._exit(status)


@contextlib.contextmanager
def signals_into(take: Callable[[int], None], also: Sequence[int] = ()) -> Iterator[None]:
    """Within the block, pass each signal that would stop this process, and `also`, to `take`.

    Outside the main thread, where Python allows no handlers, it does nothing.
    """
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (*_STOPPING_SIGNALS, *also):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # `nohup` must work
                before[number] = signal.signal(number, lambda caught, _: take(caught))
        if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # there would be no exit status
            before[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
