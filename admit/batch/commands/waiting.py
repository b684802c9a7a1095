"""`admit wait`: following jobs to their end, and keeping their runners alive meanwhile."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

from admit.batch.hosts import launch
from admit.batch.hosts.revival import heard_runners, revive_elsewhere, revive_here
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import AdmitError, Unavailable
from admit.model.job import DONE, FAILED, QUEUED
from admit.util.text import counted
from admit.util.units import format_duration

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_REVIVE_HERE_SECONDS, _REVIVE_ELSEWHERE_SECONDS = 2.0, 10.0


def watch(
    lookup: JobLookup, jobs: Sequence[FoundJob], sleep: Callable[[float], object] = time.sleep
) -> Iterator[list[FoundJob]]:
    """The jobs as they stand, again and again. An outage of Redis only delays the news."""
    known, pause = {job.id: job for job in jobs}, _FIRST_PAUSE
    here_at = elsewhere_at = -math.inf
    told: set[str] = set()
    while True:
        yield [known[job.id] for job in jobs]
        sleep(pause)
        pause = min(pause * 1.3, _LONGEST_PAUSE)
        unfinished = [job for job in known.values() if not job.is_over]
        if time.monotonic() > here_at:
            if all(job.hosts == (lookup.host,) for job in unfinished):
                launch.revive(lookup.folder, lookup.machine.say)  # this needs no Redis
            else:
                revive_here(lookup)
            for line in _holds_on(lookup, unfinished) - told:
                lookup.machine.say(line.replace(" ", " waits: ", 1))
                told.add(line)
            here_at = time.monotonic() + _REVIVE_HERE_SECONDS
        if time.monotonic() > elsewhere_at:
            revive_elsewhere(lookup, unfinished)
            elsewhere_at = time.monotonic() + _REVIVE_ELSEWHERE_SECONDS
        known |= lookup.read({job.id: job.hosts for job in unfinished}, tolerate_outage=True)


def _holds_on(lookup: JobLookup, jobs: Sequence[FoundJob]) -> set[str]:
    """What runners say of those of these jobs that a changed file holds back."""
    queued = {j.id: j for j in jobs if j.state == QUEUED and (not j.record or j.record.may_be_held)}
    is_any_elsewhere = any(job.hosts != (lookup.host,) for job in queued.values())
    runners = heard_runners(lookup, asks_redis=is_any_elsewhere) if queued else []
    lines = (line for runner in runners for line in runner.held)
    return {line for line in lines if line.partition(" ")[0] in queued}


def wait_for(lookup: JobLookup, jobs: Sequence[FoundJob], max_wait: float | None) -> list[FoundJob]:
    """Wait until all the jobs are over, and return them. Raises Unavailable after `max_wait`."""
    deadline = time.monotonic() + (math.inf if max_wait is None else max_wait)
    for standing in watch(lookup, jobs):
        if not (left := [job for job in standing if not job.is_over]):
            break
        if time.monotonic() >= deadline:
            what = f"{left[0].id} is" if len(left) == 1 else f"{counted(len(left), 'job')} are"
            waited = format_duration(max_wait or 0)
            raise Unavailable(f"{what} not over after {waited}", "see `admit jobs`")
    return standing


def exit_status_of(job: FoundJob) -> int:
    """The status that stands for a job that is over: its own, or 125 if it has none to give."""
    own = job.attempt.shell_status if job.attempt and job.state == FAILED else None
    return 0 if job.state == DONE else own or AdmitError.exit_status
