"""`admit wait --mine`: waiting until the user has no unfinished job or sweep."""

import math
import os
import time
from collections.abc import Callable
from typing import TypeVar

from admit.batch.commands.waiting import wait_for, when_present
from admit.batch.records.found_job import oldest_first
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.past_jobs import Horizon, PastJobs
from admit.batch.records.sweep_standing import as_shown
from admit.errors import StoreDown, Unavailable
from admit.model.job import FAILED, JOB_VARIABLE, LOST, part_name
from admit.sweep.progress import active_sweeps
from admit.sweep.status import read_sweep
from admit.util.users import current_user

_Found = TypeVar("_Found")
_OUTAGE_PAUSE = 0.5


def wait_for_all(lookup: JobLookup, max_wait: float | None) -> list[FoundJob]:
    """Wait for what is unfinished now or is submitted meanwhile, and return that as it ended.

    A sweep stands for its parts, and a retry for the job that it has replaced. A job that has
    failed since the oldest unfinished one was submitted counts too, or the status would depend on
    whether it failed before this command began.
    """
    began, awaited = time.monotonic(), dict[str, FoundJob]()
    (jobs, horizon), sweeps = _look(lookup, _at_first, max_wait, began)
    while True:
        lookup = JobLookup(lookup.machine)  # which finds any spool that has been made since
        jobs = _without_the_caller(oldest_first({job.id: job for job in jobs}.values()))
        new = [job for job in jobs if job.id not in awaited]
        sweeps |= {job.part_in for job in new if job.part_in}
        sweeps -= {os.environ.get("ADMIT_SWEEP", "")}
        if not new and not sweeps:
            break
        ended = wait_for(lookup, [*new, *map(lookup.sweep, sorted(sweeps))], max_wait, began)
        awaited |= {job.id: job for job in ended}
        jobs, sweeps = _look(
            lookup, lambda past: past.unfinished() + past.beyond(horizon), max_wait, began
        )
        sweeps = {name for name in sweeps if not lookup.sweep(name).is_over}
    replaced = JobLookup(lookup.machine).retries_of(awaited.values())
    return [job for job in awaited.values() if not job.part_in and job.id not in replaced]


def _at_first(past: PastJobs) -> tuple[list[FoundJob], Horizon]:
    """The jobs that count when the wait begins, and how to tell those that come later."""
    unfinished = past.unfinished()
    since = min((job.summary.submitted_at for job in unfinished), default=math.inf)
    failed = [job for job in past.failed_since(since) if _has_failed_since(job, since)]
    return unfinished + failed, past.horizon()


def _has_failed_since(job: FoundJob, moment: float) -> bool:
    return job.state in (FAILED, LOST) and not job.part_in and (job.ended_at or 0) > moment


def _look(
    lookup: JobLookup, find: Callable[[PastJobs], _Found], max_wait: float | None, began: float
) -> tuple[_Found, set[str]]:
    """Some of the user's jobs, and the sweeps that a machine is running. It waits an outage out."""
    machine, user = lookup.machine, current_user()
    while True:
        try:
            names = [s.name for s in active_sweeps(machine) if s.user == user and s.is_unfinished]
            sweeps = filter(None, (read_sweep(machine, user, name) for name in names))
            running = {sweep.name for sweep in sweeps if any(h.active for h in sweep.hosts)}
            machine.note_outage(None)
            return when_present(lookup, lambda: find(JobLookup(machine).past), max_wait), running
        except StoreDown as outage:
            if time.monotonic() - began > (math.inf if max_wait is None else max_wait):
                raise Unavailable(outage.cause, outage.fix) from None
            machine.note_outage(outage, "waiting for it")
            time.sleep(_OUTAGE_PAUSE)


def _without_the_caller(jobs: list[FoundJob]) -> list[FoundJob]:
    """Leave out the job or the sweep that this process is in, and all that waits for that.

    The jobs come oldest first, so each is after those that it waits for.
    """
    sweep = os.environ.get("ADMIT_SWEEP")
    stuck = {os.environ.get(JOB_VARIABLE), sweep and part_name(sweep)}
    for job in jobs:
        awaits = {as_shown(dependency.id) for dependency in job.record.after} if job.record else ()
        if (sweep and job.part_in == sweep) or not stuck.isdisjoint(awaits):
            stuck |= {job.id, job.part_in and part_name(job.part_in)}
    return [job for job in jobs if job.id not in stuck]
