"""Writing messages from a thread of their own, so that a blocked stderr holds nothing else up.

A full pipe or Ctrl-S blocks a write for as long as it lasts. The thread that speaks may also be
the one that must end a job or release a card. Stdout is left to the job, or to the answer.
"""

import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable

from admit.errors import Shortage
from admit.util.text import printable
from admit.util.threads import start_thread

# A write that takes longer is taken to be blocked. Waiting this long keeps admit's lines in order
# with the job's own output.
_BLOCKED_AFTER = 0.25
_MOST_KEPT = 1000


class _Speaker:
    """The queue of this process's messages. Any thread may speak; one thread writes."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._writes: deque[Callable[[], object]] = deque(maxlen=_MOST_KEPT)
        self._writing = False
        self.blocked = False
        """Whether an earlier write is stuck. A progress bar can skip its frames meanwhile."""

    def speak(self, write: Callable[[], object]) -> None:
        """Have `write` called soon, after those given before it."""
        with self._changed:
            self._writes.append(write)
            if not self._writing:
                with contextlib.suppress(Shortage):  # the next message or `finish` writes it
                    start_thread("speech", self._write_all)
                    self._writing = True
            if not self.blocked:
                self.blocked = not self._changed.wait_for(self._is_quiet, _BLOCKED_AFTER)

    def finish(self, seconds: float | None = None) -> None:
        """Wait for what is still unwritten. This is for a process that holds nothing any more."""
        with self._changed:
            if not self._changed.wait_for(self._is_quiet, seconds):
                return
            self._writing = True
        self._write_all()

    def _is_quiet(self) -> bool:
        return not self._writing

    def _write_all(self) -> None:
        while True:
            with self._changed:
                if not self._writes:
                    self._writing = self.blocked = False
                    self._changed.notify_all()
                    return
                write = self._writes.popleft()
            with contextlib.suppress(Exception):  # there is nowhere to report it
                write()


speaker = _Speaker()
os.register_at_fork(after_in_child=lambda: _Speaker.__init__(speaker))


def say(message: str) -> None:
    """Say a line on stderr, without waiting if that is blocked."""
    speaker.speak(lambda: say_now(message))


def say_last(message: str) -> None:
    """Say a line that must not be lost, however long that takes. Release everything first."""
    speaker.finish()
    say_now(message)


def say_now(message: str, prefix: str = "admit:") -> None:
    """One unbuffered write, so that it can't mix with another process's. It never fails."""
    if sys.__stderr__:
        line = f"{prefix} {printable(message)}\n"
        with contextlib.suppress(OSError):
            os.write(2, line.encode(sys.__stderr__.encoding, "backslashreplace"))
