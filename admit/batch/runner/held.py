"""The jobs that may not begin yet, summed up for the runner's notice."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from admit.batch.records.sweep_standing import as_shown
from admit.batch.runner.backlog import Backlog
from admit.model.job import QUEUED, JobRecord
from admit.model.runner_notice import HeldJobs

_MOST_ROWS, _MOST_AWAITED = 20, 3
_PAUSE_PER_SECOND_SPENT = 100
_NUMBER = re.compile(r"[0-9]+")


class Held(NamedTuple):
    """A job, and what holds it."""

    job: JobRecord
    awaits: Sequence[str] = ()
    begin_at: float | None = None
    cap: int | None = None


class HeldSummary:
    """Sums up a backlog's held jobs. With very many it does so less often, to cost 1% of a core."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._due_at = backlog, 0.0
        self._rows: tuple[HeldJobs, ...] = ()

    def rows(self) -> tuple[HeldJobs, ...]:
        if time.monotonic() >= self._due_at:
            began = time.thread_time()
            self._rows = sum_up(self._held(time.time()))
            self._due_at = time.monotonic() + (time.thread_time() - began) * _PAUSE_PER_SECOND_SPENT
        return self._rows

    def _held(self, now: float) -> Iterator[Held]:
        backlog = self._backlog
        for job in backlog.jobs.values():
            attempt = backlog.attempts.get(job.id)
            if job.id in backlog.elsewhere or (attempt and attempt.state != QUEUED):
                continue
            awaits = [d.id for d in job.after if job.id in backlog.dependents.get(d.id, ())]
            begin_at = job.begin_at if job.begin_at and job.begin_at > now else None
            if awaits or begin_at:
                yield Held(job, awaits, begin_at)
            elif job.element and backlog.caps.turn_of(job) is None:
                yield Held(job, cap=job.element.cap)


def sum_up(every: Iterable[Held]) -> tuple[HeldJobs, ...]:
    """A row for each kind of job. If there are too many kinds, the last row counts the rest.

    Sweeps' parts come first, since a sweep's state is read from its row.
    """
    first: dict[object, Held] = {}
    counts = Counter[object]()
    for held in every:
        job = held.job
        # The jobs of an array, or of a loop over seeds, have names that differ only in a number.
        name = job.name if job.sweep else _NUMBER.sub("0", job.name)
        kind = name, _wants(job), job.hosts, bool(held.awaits), bool(held.begin_at)
        counts[kind] += 1
        if kind not in first or job.place < first[kind].job.place:
            first[kind] = held
    kinds = sorted(first, key=lambda kind: (not first[kind].job.sweep, first[kind].job.place))
    rows = [_row(first[kind], counts[kind]) for kind in kinds[:_MOST_ROWS]]
    if len(kinds) > _MOST_ROWS:
        rest = sum(counts[kind] for kind in kinds[_MOST_ROWS - 1 :])
        rows[-1] = HeldJobs(rows[-1].job, rows[-1].since, rest)
    return tuple(rows)


def _row(held: Held, count: int) -> HeldJobs:
    job = held.job
    return HeldJobs(
        job=job.id,
        since=job.arrived_at,
        count=count,
        name=job.name,
        wants=_wants(job),
        after=tuple(map(as_shown, held.awaits[:_MOST_AWAITED])),
        after_count=len(held.awaits),
        begin_at=held.begin_at,
        cap=held.cap,
        sweep=job.sweep.request.name if job.sweep else None,
    )


def _wants(job: JobRecord) -> str:
    if job.sweep:
        return f"{job.sweep.request.wants()} a trial"
    return job.request.wants() if job.needs_gpu else "no GPU"
