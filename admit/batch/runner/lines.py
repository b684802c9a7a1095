"""A runner's ready jobs, in one line for each kind. Only a line's first job is in the host's queue.

So a thousand like jobs cost one waiter, and start in the order of their submission.
"""

import bisect
import contextlib
import time
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from admit.admission.asker import Asker, Submitted
from admit.admission.holder import Holder
from admit.admission.queue_entry import QueueEntry
from admit.admission.waiter import Waiter
from admit.batch.environment import unpacked
from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.model.job import JobRecord
from admit.model.request import PRIORITIES
from admit.util.text import say_nothing

_MOST_WAITS = 64
"""Further kinds join the host's queue as these leave it. Each wait costs descriptors and scans."""
_PAUSE_SECONDS = 2.0
_MOST_AMENDMENTS = 200
_RANKS = {priority: -number for number, priority in enumerate(PRIORITIES)}


class Ready(NamedTuple):
    """A job that needs nothing more but its devices. They sort in the order of submission."""

    submitted_at: float
    id: str
    since: float
    job: JobRecord


class Line:
    """The ready jobs that ask for the same devices in the same way, and their one wait."""

    def __init__(self, machine: Machine, is_contested: bool) -> None:
        self._machine, self.is_contested = machine, is_contested
        self.jobs: list[Ready] = []
        self.waiter: Waiter | None = None
        self._waits_for: Ready | None = None
        self._amendments, self._resume_at = 0, 0.0
        self.trouble: AdmitError | None = None
        """Why it last could not join the queue, or start a job."""
        self._trouble_since = 0.0

    @property
    def is_held_up(self) -> bool:
        """Whether it has found that its first job can't start now."""
        return bool(self.trouble or (self.waiter and self.waiter.reason))

    @property
    def trouble_seconds(self) -> float:
        return time.monotonic() - self._trouble_since if self.trouble else 0.0

    def step(self) -> Holder | None:
        """Do what is due, and return any holder won. Then start a job, and call `leave`.

        Raises as `Waiter.step` does.
        """
        first = self.jobs[0]
        if first != self._waits_for or self._amendments > _MOST_AMENDMENTS:
            self.leave()
        if not self.waiter:
            if time.monotonic() < self._resume_at:
                return None
            submitted = Submitted(first.id, first.since, len(self.jobs))
            asker = Asker(unpacked(first.job.placement), on_wait=say_nothing, submitted=submitted)
            request = replace(first.job.request, max_wait=None)  # the runner keeps the deadlines
            self.waiter, self._waits_for = Waiter(self._machine, request, asker), first
        holder = self.waiter.step()
        if not holder and self.waiter.reason:
            self.trouble = None
            if not self.waiter.entry.claim.reason:
                self.show()
        return holder

    def show(self) -> None:
        """Bring the waiter's count and reason up to date in its file, for others to read."""
        if self.waiter:
            file, count, reason = self.waiter.entry.file, len(self.jobs), self.waiter.reason or None
            if (file.claim.count, file.claim.reason) != (count, reason):
                self._amendments += 1
                with contextlib.suppress(OSError):
                    file.amend(count=count, reason=reason)

    def pause(self, trouble: AdmitError) -> None:
        self.leave()
        if type(trouble) is not type(self.trouble):
            self._trouble_since = time.monotonic()
            self._machine.say(str(trouble))
        self.trouble, self._resume_at = trouble, time.monotonic() + _PAUSE_SECONDS

    def leave(self) -> None:
        """Leave the host's queue."""
        waiter, self.waiter, self._amendments = self.waiter, None, 0
        if waiter:
            with contextlib.suppress(AdmitError):
                waiter.__exit__(None)


class Lines:
    """All of a runner's lines."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._lines: dict[Hashable, Line] = {}
        self._places: dict[str, tuple[Line, Ready]] = {}

    def __iter__(self) -> Iterator[Line]:
        return iter(list(self._lines.values()))

    def line_of(self, job_id: str) -> Line | None:
        return self._places[job_id][0] if job_id in self._places else None

    def add(self, job: JobRecord, since: float, is_contested: bool) -> None:
        self.remove(job.id)
        kind = replace(job.request, name="", max_wait=None), job.placement, is_contested
        if kind not in self._lines:
            self._lines[kind] = Line(self._machine, is_contested)
        line, ready = self._lines[kind], Ready(job.submitted_at, job.id, since, job)
        bisect.insort(line.jobs, ready)
        self._places[job.id] = line, ready

    def remove(self, job_id: str) -> None:
        if place := self._places.pop(job_id, None):
            line, ready = place
            del line.jobs[bisect.bisect_left(line.jobs, ready)]

    def to_step(self, redis_is_down: bool) -> list[Line]:
        """The lines that should be in the host's queue, in its order. The others leave it."""
        usable = (line for line in self if line.jobs and not (line.is_contested and redis_is_down))
        chosen = sorted(usable, key=_rank)[:_MOST_WAITS]
        for kind, line in list(self._lines.items()):
            if line.waiter and line not in chosen:
                line.leave()
            if not line.jobs:
                del self._lines[kind]
        return chosen

    @property
    def entries(self) -> list[QueueEntry]:
        return [line.waiter.entry for line in self if line.waiter]


def _rank(line: Line) -> tuple[int, float]:
    first = line.jobs[0]
    return _RANKS.get(first.job.request.priority, 0), first.submitted_at
