"""One trial's processes. They have a session of their own, so only the runner signals them."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from admit.job.command import Command
from admit.threads import start_thread

if TYPE_CHECKING:
    import psutil

_LONGEST_PAUSE = 1.0


@dataclass(frozen=True)
class Outcome:
    ending: str
    status: int
    """Negative for a signal."""
    why: str | None = None
    """Set if admit ended it, or could not start it."""


class TrialProcess:
    def __init__(
        self, words: Sequence[str], environment: Mapping[str, str], kill_after: float, **popen: Any
    ) -> None:
        self._process = Command(words).start(environment, start_new_session=True, **popen)
        self.pid = self._process.pid
        self._kill_after = kill_after
        self._lock = threading.Lock()
        self._asked_to_end: tuple[str, str] | None = None
        self._signalled: set[psutil.Process] = set()
        self._hurry, self._gone = threading.Event(), threading.Event()

    def wait(self) -> Outcome:
        """Wait for the command, and for what it left running in the background."""
        # It is collected last, so that its pid, which names the session, can't be reused.
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        pause = 0.01
        while True:
            with self._lock:
                if not (self._signalled or self._others_in_session()) or not self._members():
                    self._gone.set()
                    self._hurry.set()
                    break
            time.sleep(pause)
            pause = min(pause * 1.5, 0.05 if self._asked_to_end else _LONGEST_PAUSE)
        status = self._process.wait()
        if self._asked_to_end:
            return Outcome(self._asked_to_end[0], status, self._asked_to_end[1])
        return Outcome("failed" if status else "finished", status)

    def end(self, ending: str, why: str) -> None:
        """From any thread: send SIGTERM, and SIGKILL if that is not enough."""
        with self._lock:
            if not self._asked_to_end and not self._gone.is_set():
                self._asked_to_end = ending, why
                start_thread("ending", self._carry_out_ending)

    def hurry(self) -> None:
        """After `end`, send SIGKILL now."""
        self._hurry.set()

    def _carry_out_ending(self) -> None:
        self._send(signal.SIGTERM, signal.SIGCONT)
        self._hurry.wait(self._kill_after)
        while not self._gone.is_set():
            self._send(signal.SIGKILL)
            self._gone.wait(_LONGEST_PAUSE)

    def _send(self, *numbers: int) -> None:
        from admit.job import tree

        with self._lock:
            if not self._gone.is_set():
                self._signalled = self._members()
                tree.send(self._signalled, *numbers)

    def _members(self) -> "set[psutil.Process]":
        """Launchers like torchrun give their workers new sessions, so descendants count too."""
        import psutil

        from admit.job import tree

        roots = list(self._signalled)
        for pid in (self.pid, *self._others_in_session()):
            with contextlib.suppress(psutil.Error):
                roots.append(psutil.Process(pid))
        return tree.with_descendants(filter(tree.is_running, roots))

    def _others_in_session(self) -> list[int]:
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                if os.getsid(pid) == self.pid != pid:
                    found.append(pid)
            except OSError:
                continue
        return found
