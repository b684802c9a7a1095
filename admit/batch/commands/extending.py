"""`admit extend` for running work: finding its host, and keeping a submitted job's new limit."""

import contextlib
from dataclasses import replace

from admit.batch.commands.cancel import Target
from admit.batch.commands.changes import Changes
from admit.batch.commands.control import Update
from admit.batch.hosts import ssh
from admit.batch.records.folder import EXTEND
from admit.batch.records.lookup import FoundJob, JobLookup, own
from admit.errors import AdmitError
from admit.machine.rules import read_policy
from admit.manage.cancel import local_claims
from admit.manage.time_limits import await_agreement, extend_lease, longer_limit
from admit.model.claim import Claim
from admit.model.job import RUNNING
from admit.model.request import Request
from admit.util import records
from admit.util.units import format_duration
from admit.util.users import current_user


def extend(lookup: JobLookup, target: Target, seconds: float) -> str:
    """Add to the time limit of a job or a lease, on any host. Returns how it now stands."""
    host = _host_of_lease(target) if isinstance(target, Claim) else _host_of_job(target)
    is_local = any(claim.id == target.id for claim in local_claims(lookup.machine))
    job = target if isinstance(target, FoundJob) else None
    if is_local or lookup.is_here(host):
        limit = extend_here(lookup, target.id, seconds)
    elif address := lookup.address_of(host, job):
        terms = {"id": target.id, "seconds": seconds}
        limit = ssh.ask(lookup.machine.settings, address, "extend", **terms)["limit"]
    else:
        cause = f"{target.id} is on {host}, which is not among your hosts"
        raise AdmitError(cause, "extend it there")
    if limit is None:
        return f"{target.id} has no time limit, so it needs no more time"
    if job:
        _tell_other_hosts(lookup, job, host, limit)
    return f"{target.id} now has a time limit of {format_duration(limit)}"


def extend_here(lookup: JobLookup, work_id: str, seconds: float) -> float | None:
    """Returns the new limit of a job or a lease on this host, or None if it has no limit."""
    if not (job := lookup.read([work_id], tolerate_outage=True).get(work_id)):
        return extend_lease(lookup.machine, work_id, seconds)
    _host_of_job(job)
    if job.attempt and job.attempt.claim:
        if limit := extend_lease(lookup.machine, job.attempt.claim, seconds):
            with contextlib.suppress(AdmitError):  # only its later attempts go by the record
                _record_limit(lookup, job.id, limit)
        return limit
    if not (present := job.record and job.record.request.time_limit):
        return None
    limit = longer_limit(present, seconds, read_policy(lookup.machine))
    try:
        _record_limit(lookup, job.id, limit)
        lookup.folder.mark(job.id, EXTEND)
        await_agreement(job.id, lambda: not lookup.folder.has_mark(job.id, EXTEND))
    except BaseException:
        lookup.folder.unmark(job.id, EXTEND)
        _record_limit(lookup, job.id, present)
        raise
    return limit


def _host_of_lease(claim: Claim) -> str:
    if claim.user != current_user():
        raise AdmitError(f"{claim.id} is {claim.user}'s", "only they can extend it")
    if claim.waiting:
        raise AdmitError(f"{claim.id} is still waiting", "ask again with a longer --time-limit")
    return claim.host


def _host_of_job(job: FoundJob) -> str:
    if own(job).part_in:
        fix = "name the lease of one of its trials, from `admit status`"
        raise AdmitError(f"{job.id} is a host's part in a sweep", fix)
    if job.state != RUNNING or not job.attempt:
        command = "retry" if job.is_over else "update"
        raise AdmitError(
            f"{job.id} is {job.state}", f"use `admit {command} {job.id} --time-limit TIME`"
        )
    return job.attempt.host


def _record_limit(lookup: JobLookup, job_id: str, limit: float) -> None:
    for spool in lookup.folder.spools:
        if record := spool.record(job_id):
            spool.change(replace(record, request=replace(record.request, time_limit=limit)))
            spool.poke(job_id)


def _tell_other_hosts(lookup: JobLookup, job: FoundJob, runs_on: str, limit: float) -> None:
    """Those that may make its next attempt or its retry. The extension stands if this fails."""
    with contextlib.suppress(AdmitError):
        _record_limit(lookup, job.id, limit)
    update = records.to_record(Update(Changes(("time_limit",), Request(time_limit=limit))))
    others = (host for host in job.summary.keepers if host != runs_on and not lookup.is_here(host))
    addresses = list(filter(None, (lookup.address_of(host, job) for host in others)))

    def tell(address: str) -> None:
        ssh.ask(
            lookup.machine.settings, address, "make_update", job=job.id, update=update, hosts=None
        )

    for error in ssh.failures(tell, addresses):
        lookup.machine.say(f"a later attempt would have the old limit on {error}")
