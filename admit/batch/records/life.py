"""A running attempt's sign of life: `attempts/ID.N.PID`, with its supervisor's pid.

It answers two questions that the process table can't:

- **Has the command started?** The file is empty until just before then. So a supervisor that dies
  earlier has lost nothing. That holds only within one boot, since the file is never synced.
- **Is the supervisor alive, in a container or on a machine that has this host's name?** It and the
  job hold a lock on the file. A shared disk may not pass locks on, so there it also writes a beat.
"""

import contextlib
import fcntl
import os
import time

from admit.model.job import Attempt
from admit.util import processes
from admit.util.data import Frozen
from admit.util.files import is_locked

BEAT_SECONDS = 5.0
DEAD_AFTER_SECONDS = 30.0
_SIZE = 80
"""It never changes once set, so that a cached size hides nothing."""


def life_name(job_id: str, attempt: Attempt) -> str:
    return f"{job_id}.{attempt.number}.{processes.pid_of(attempt.supervisor)}"


class Life:
    """The supervisor's side."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._command = ""

    @staticmethod
    def create(path: str) -> "Life":
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return Life(descriptor)

    def note_start(self) -> None:
        """Call this before the command starts. It needs no room on the disk."""
        os.ftruncate(self.descriptor, _SIZE)
        os.set_inheritable(self.descriptor, True)

    def note_command(self, pid: int) -> None:
        self._command = processes.identity(pid) or ""
        self.beat()

    def beat(self) -> None:
        with contextlib.suppress(OSError):
            text = f"{self._command}\n{time.monotonic_ns()}".ljust(_SIZE)
            os.pwrite(self.descriptor, text.encode(), 0)

    @property
    def is_deleted(self) -> bool:
        with contextlib.suppress(OSError):
            return os.fstat(self.descriptor).st_nlink == 0
        return False


class Signs(Frozen):
    """What a runner reads of it."""

    is_locked: bool
    command: str
    """The command's `processes.identity`."""
    beat: str

    @staticmethod
    def read(descriptor: int) -> "Signs":
        command, _, beat = os.pread(descriptor, _SIZE, 0).decode(errors="replace").partition("\n")
        return Signs(is_locked(descriptor), command, beat)
