"""`admit wait`: following jobs to their end, and keeping their runners alive meanwhile."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from admit.batch.hosts import launch
from admit.batch.hosts.revival import Reviver, heard_runners, revive_here, silent_addresses
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import AdmitError, StateAway, Unavailable
from admit.model.job import DONE, FAILED, QUEUED
from admit.util.text import counted
from admit.util.units import format_duration

_Found = TypeVar("_Found")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_REVIVE_HERE_SECONDS, _REVIVE_ELSEWHERE_SECONDS = 2.0, 10.0


def watch(
    lookup: JobLookup, jobs: Sequence[FoundJob], sleep: Callable[[float], object] = time.sleep
) -> Iterator[list[FoundJob]]:
    """The jobs as they stand, again and again. An outage, or a lost disk, only delays the news."""
    known, pause = {job.id: job for job in jobs}, _FIRST_PAUSE
    here_at = elsewhere_at = -math.inf
    told: set[str] = set()
    reviver = Reviver(lookup.machine)
    try:
        while True:
            yield [known[job.id] for job in jobs]
            sleep(pause)
            pause = min(pause * 1.3, _LONGEST_PAUSE)
            unfinished = [job for job in known.values() if not job.is_over]
            news: set[str] = set()
            try:
                if time.monotonic() > here_at:
                    news = _revive_here(lookup, unfinished)
                    here_at = time.monotonic() + _REVIVE_HERE_SECONDS
                if time.monotonic() > elsewhere_at and not reviver.is_busy:
                    reviver.call_meanwhile(silent_addresses(lookup, unfinished))
                    elsewhere_at = time.monotonic() + _REVIVE_ELSEWHERE_SECONDS
                known |= lookup.read({j.id: j.hosts for j in unfinished}, tolerate_outage=True)
            except StateAway as away:
                news = {f"{away.cause}; waiting for it"}
            for line in news - told:
                lookup.machine.say(line)
            told |= news
    finally:
        reviver.hang_up()


def when_present(lookup: JobLookup, find: Callable[[], _Found], max_wait: float | None) -> _Found:
    """Find what to wait for, having waited for `state_dir` if that is away."""
    deadline = time.monotonic() + (math.inf if max_wait is None else max_wait)
    has_told = False
    while True:
        try:
            return find()
        except StateAway as away:
            if time.monotonic() > deadline:
                raise Unavailable(away.cause, away.fix) from None
            if not has_told:
                lookup.machine.say(f"{away.cause}; waiting for it")
            has_told = True
            time.sleep(_LONGEST_PAUSE)


def _revive_here(lookup: JobLookup, jobs: Sequence[FoundJob]) -> set[str]:
    """Restart this host's runners, and return what there is to say of these jobs."""
    if all(map(lookup.is_only_here, jobs)):
        launch.revive(lookup.folder, lookup.machine.say)  # this needs no Redis
    else:
        revive_here(lookup)
    return {line.replace(" ", " waits: ", 1) for line in _holds_on(lookup, jobs)}


def _holds_on(lookup: JobLookup, jobs: Sequence[FoundJob]) -> set[str]:
    """What runners say of those of these jobs that a changed file holds back."""
    queued = {j.id: j for j in jobs if j.state == QUEUED and (not j.record or j.record.may_be_held)}
    is_any_elsewhere = not all(map(lookup.is_only_here, queued.values()))
    runners = heard_runners(lookup, asks_redis=is_any_elsewhere) if queued else []
    lines = (line for runner in runners for line in runner.held)
    return {line for line in lines if line.partition(" ")[0] in queued}


def wait_for(
    lookup: JobLookup, jobs: Sequence[FoundJob], max_wait: float | None, since: float | None = None
) -> list[FoundJob]:
    """Wait until all the jobs are over, and return them.

    Raises Unavailable after `max_wait`, which counts from now or from the monotonic time `since`.
    """
    deadline = (since or time.monotonic()) + (math.inf if max_wait is None else max_wait)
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
