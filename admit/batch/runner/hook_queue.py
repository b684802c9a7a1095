"""Running the hooks of a runner's jobs, each at most once and a few at a time."""

import subprocess
import time
from collections import deque

from admit.batch.records.folder import JobFolder
from admit.batch.records.spool import Spool
from admit.job.environment import afresh, unpacked
from admit.job.hooks import Event, start_hook
from admit.model.job import RUNNING, Attempt, JobRecord
from admit.util.portable_text import portable

# Cancelling ten thousand jobs must not start as many processes at once.
_MOST_AT_ONCE = 8
_COUNTS_FOR_SECONDS = 2.0
"""A hook that takes longer makes way for the next, so one that hangs holds none up."""


class HookQueue:
    def __init__(self, folder: JobFolder, spool: Spool) -> None:
        self._folder, self._spool = folder, spool
        self.due: deque[tuple[str, Event, JobRecord]] = deque()
        self._started: list[tuple[float, subprocess.Popen[bytes]]] = []

    def note(self, job: JobRecord, attempt: Attempt) -> None:
        """Queue the hooks that this attempt calls for, unless a runner has done so before."""
        if job.sweep:
            return  # the sweep runs them, once for all its hosts
        log = job.logs_on(self._spool.host)[0] or portable(self._folder.default_log(job.id))
        event = Event(job.id, job.name, attempt.state, attempt.shell_status, log)
        is_first_start = attempt.has_started and attempt.starts == 1
        if job.on_start and is_first_start and self._folder.mark(job.id, "on_start"):
            self.due.append((job.on_start, event._replace(state=RUNNING, exit_status=None), job))
        if job.on_end and attempt.is_last and self._folder.mark(job.id, "on_end"):
            self.due.append((job.on_end, event, job))

    def start_some(self) -> None:
        now = time.monotonic()
        self._started = [(at, process) for at, process in self._started if process.poll() is None]
        room = _MOST_AT_ONCE - sum(now - at < _COUNTS_FOR_SECONDS for at, _ in self._started)
        for _ in range(min(room, len(self.due))):
            job_input = self._spool.input(self.due[0][2].id)  # it stays due if that raises
            command, event, job = self.due.popleft()
            environment = afresh(unpacked(job_input.variables if job_input else ()))
            if hook := start_hook(command, event, environment, job.folder, self._folder.hooks_log):
                self._started.append((now, hook))
