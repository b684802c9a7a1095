"""`admit cancel` for ids and names. Plain claims are left to `manage.cancel`."""

import contextlib
import re
from collections.abc import Sequence

from admit.batch.hosts import launch
from admit.batch.hosts.revival import revive_elsewhere
from admit.batch.records.folder import WRITTEN_OFF
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.renaming import adopt_renamed
from admit.errors import AdmitError, StateAway, StoreDown
from admit.machine.permissions import require_right_to_end
from admit.manage.cancel import (
    claims_beginning,
    end,
    find_claim,
    is_id_beginning,
    live_claims,
    my_claims,
    only_one,
)
from admit.model.claim import ID_PATTERN, Claim
from admit.model.job import QUEUED, Summary
from admit.util.users import current_user

Target = FoundJob | Claim


def find_target(lookup: JobLookup, typed: str) -> Target:
    """The job or the claim that an id or a name means. A job's claim means that job."""
    try:
        return _with_records(lookup, typed)
    except StateAway as away:
        return _without_records(lookup, typed, away)


def _with_records(lookup: JobLookup, typed: str) -> Target:
    machine, beginning = lookup.machine, typed.strip().lower()
    if job := lookup.find_by_id(typed):
        return job
    if is_id_beginning(beginning):
        if claims_beginning(machine, beginning):
            return find_claim(machine, typed)
        # With no Redis, another user's job is known only by its claim.
        if claim := next(
            (c for c in live_claims(machine) if (c.job or "").startswith(beginning)), None
        ):
            return (machine.has_redis and lookup.find_by_id(claim.job or "")) or claim
    named = lookup.find_by_name(typed)
    if named and not named.is_over:
        return named
    try:
        return find_claim(machine, typed)
    except AdmitError:
        if named:
            return named
        raise


def _without_records(lookup: JobLookup, typed: str, away: StateAway) -> Target:
    """While `state_dir` is away: any claim, or a job by its claim or by its whole id."""
    machine, beginning = lookup.machine, typed.strip().lower()
    is_id = is_id_beginning(beginning)
    jobs = {c.job for c in my_claims(machine) if is_id and c.job and c.job.startswith(beginning)}
    if not jobs:
        with contextlib.suppress(AdmitError):
            return find_claim(machine, typed)
        if not re.fullmatch(ID_PATTERN, beginning):
            raise AdmitError(away.cause, "give the job's whole id")
    job_id = only_one(beginning, sorted(jobs) or [beginning])
    listing = lookup.store.read([job_id]).get(job_id) if machine.has_redis else None
    summary = listing.summary if listing else Summary(job_id, current_user(), "", 0, (lookup.host,))
    return FoundJob(summary, None, listing, False, False, ())


def cancel(lookup: JobLookup, targets: Sequence[Target], force: bool) -> list[str]:
    """End jobs and claims, and return a sentence on each."""
    machine = lookup.machine
    jobs = list({t.id: t for t in targets if isinstance(t, FoundJob)}.values())
    claims = [target for target in targets if isinstance(target, Claim)]
    for job in jobs:
        require_right_to_end(machine, job.id, job.summary.user, force)
    for claim in claims:
        require_right_to_end(machine, claim.id, claim.user, force)
    # What waits goes first, or it would start on the cards that the rest set free.
    said = [end(machine, claim, force) for claim in claims if claim.waiting]
    said += cancel_jobs(lookup, jobs, force)
    return said + [end(machine, claim, force) for claim in claims if not claim.waiting]


def cancel_jobs(lookup: JobLookup, jobs: Sequence[FoundJob], force: bool) -> list[str]:
    """Record the wish that these jobs end, where each of their hosts will find it."""
    unfinished = sorted((job for job in jobs if not job.is_over), key=lambda j: j.state != QUEUED)
    try:
        if unfinished:
            adopt_renamed(lookup.folder)
    except StateAway:
        for job in unfinished:
            if job.hosts != (lookup.host,) or job.summary.user != current_user():
                _cancel_in_redis(lookup, job, force)
        _leave_marks(lookup, [job.id for job in unfinished if lookup.host in job.hosts])
        return [f"asked {job.id} to end" for job in unfinished]
    for job in unfinished:
        if not lookup.is_only_here(job) or not job.record:
            _cancel_in_redis(lookup, job, force)
    on_disk = [job.id for job in unfinished if job.record]
    _leave_marks(lookup, on_disk)
    for spool in lookup.folder.spools:  # another host's runner finds a poke within a second
        for job_id in (poked := list(filter(spool.is_open, on_disk))):
            spool.poke(job_id)
        if poked and spool.runs_on == lookup.host:
            launch.wake(spool, lookup.machine.say)
    now = lookup.read([job.id for job in unfinished], tolerate_outage=True)
    revive_elsewhere(lookup, [job for job in now.values() if job.record])
    return [_outcome(lookup, job, now.get(job.id, job)) for job in jobs]


def _leave_marks(lookup: JobLookup, job_ids: Sequence[str]) -> None:
    """Mark jobs as cancelled. If `state_dir` takes no mark, no runner may pass that on either."""
    if not lookup.folder.ask_to_cancel(job_ids):
        for claim in lookup.machine.folder.scan(with_waiters=False).held:
            if claim.job in job_ids:
                lookup.machine.folder.cancel(claim.id)


def _cancel_in_redis(lookup: JobLookup, job: FoundJob, force: bool) -> None:
    machine, owner = lookup.machine, job.summary.user
    if not machine.has_redis:
        if not job.record:
            raise AdmitError(f"{job.id} is on {job.hosts[0]}, with no Redis", "cancel it there")
        if force:  # its host shares this disk, and finds the mark of the cancel there
            lookup.folder.mark(job.id, WRITTEN_OFF)
        return
    try:
        lookup.store.cancel(job.summary, current_user(), force)
    except StoreDown as outage:
        raise AdmitError(
            f"{job.id} is not cancelled: {outage}", "try again when it is back"
        ) from None
    if owner != current_user():
        with contextlib.suppress(StoreDown):
            machine.registry.record("cancel", f"{job.id} of {owner} ({job.summary.name})")


def _outcome(lookup: JobLookup, before: FoundJob, after: FoundJob) -> str:
    if before.is_over:
        return f"{before.id} is over already: {before.state}"
    if after.is_over:
        return f"cancelled {after.id}"
    if lookup.is_only_here(after):
        return f"asked {after.id} to end"
    return (
        f"asked {', '.join(after.hosts)} to end {after.id}; if that is down for good, add --force"
    )
