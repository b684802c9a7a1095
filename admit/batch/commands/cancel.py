"""`admit cancel` for ids and names. Plain claims are left to `manage.cancel`."""

import contextlib
from collections.abc import Sequence

from admit.batch.hosts import launch
from admit.batch.hosts.revival import revive_elsewhere
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import AdmitError, StoreDown
from admit.machine.permissions import require_right_to_end
from admit.manage.cancel import claims_beginning, end, find_claim, is_id_beginning, live_claims
from admit.model.claim import Claim
from admit.model.job import QUEUED
from admit.util.users import current_user

Target = FoundJob | Claim


def find_target(lookup: JobLookup, typed: str) -> Target:
    """The job or the claim that an id or a name means. A job's claim means that job."""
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
    far = [job for job in unfinished if job.hosts != (lookup.host,) or not job.record]
    for job in far:
        _cancel_in_redis(lookup, job, force)
    on_disk = [job.id for job in unfinished if job.record]
    lookup.folder.ask_to_cancel(on_disk)
    for spool in lookup.folder.spools_here:
        for job_id in (poked := list(filter(spool.is_open, on_disk))):
            spool.poke(job_id)
        if poked:
            launch.wake(spool, lookup.machine.say)
    now = lookup.read([job.id for job in unfinished], tolerate_outage=True)
    revive_elsewhere(lookup, [job for job in now.values() if job.record])
    return [_outcome(lookup, job, now.get(job.id, job)) for job in jobs]


def _cancel_in_redis(lookup: JobLookup, job: FoundJob, force: bool) -> None:
    machine, owner = lookup.machine, job.summary.user
    if not machine.has_redis:
        raise AdmitError(f"{job.id} is on {job.hosts[0]}, and no Redis is set", "cancel it there")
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
    if after.hosts == (lookup.host,):
        return f"asked {after.id} to end"
    return (
        f"asked {', '.join(after.hosts)} to end {after.id}; if that is down for good, add --force"
    )
