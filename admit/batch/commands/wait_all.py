"""`admit wait --mine`: waiting until the user has no unfinished job or sweep."""

import math
import os
import time

from admit.batch.commands.waiting import wait_for, when_present
from admit.batch.records.lookup import FoundJob, JobLookup, retries_among
from admit.batch.records.sweep_standing import as_shown
from admit.errors import StoreDown, Unavailable
from admit.model.job import FAILED, JOB_VARIABLE, LOST, part_name
from admit.sweep.progress import active_sweeps
from admit.sweep.status import read_sweep
from admit.util.users import current_user

_OUTAGE_PAUSE = 0.5


def wait_for_all(lookup: JobLookup, max_wait: float | None) -> list[FoundJob]:
    """Wait for what is unfinished now or is submitted meanwhile, and return that as it ended.

    A sweep stands for its parts, and a retry for the job that it has replaced. A job that has
    failed since the oldest unfinished one was submitted counts too, or the status would depend on
    whether it failed before this command began.
    """
    began, awaited = time.monotonic(), dict[str, FoundJob]()
    jobs, sweeps = _everything(lookup, max_wait, began)
    since = min((job.summary.submitted_at for job in jobs if not job.is_over), default=math.inf)
    ended_before = {job.id for job in jobs if job.is_over and not _has_failed_since(job, since)}
    while True:
        lookup = JobLookup(lookup.machine)  # which finds any spool that has been made since
        jobs = _without_the_caller([job for job in jobs if job.id not in ended_before])
        new = [job for job in jobs if job.id not in awaited]
        sweeps |= {job.part_in for job in new if job.part_in}
        sweeps -= {os.environ.get("ADMIT_SWEEP", "")}
        if not new and not sweeps:
            break
        ended = wait_for(lookup, [*new, *map(lookup.sweep, sorted(sweeps))], max_wait, began)
        awaited |= {job.id: job for job in ended}
        jobs, sweeps = _everything(lookup, max_wait, began)
        sweeps = {name for name in sweeps if not lookup.sweep(name).is_over}
    replaced = retries_among(JobLookup(lookup.machine).everything()) if awaited else {}
    return [job for job in awaited.values() if not job.part_in and job.id not in replaced]


def _has_failed_since(job: FoundJob, moment: float) -> bool:
    return job.state in (FAILED, LOST) and not job.part_in and (job.ended_at or 0) > moment


def _everything(
    lookup: JobLookup, max_wait: float | None, began: float
) -> tuple[list[FoundJob], set[str]]:
    """The user's jobs, and the sweeps that a machine is running. It waits an outage out."""
    machine, user = lookup.machine, current_user()
    while True:
        try:
            names = [s.name for s in active_sweeps(machine) if s.user == user and s.is_unfinished]
            sweeps = filter(None, (read_sweep(machine, user, name) for name in names))
            running = {sweep.name for sweep in sweeps if any(h.active for h in sweep.hosts)}
            machine.note_outage(None)
            return when_present(lookup, lambda: JobLookup(machine).everything(), max_wait), running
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
