"""Changing a submitted job: `admit update` and `admit retry`."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from admit.batch.commands.submission import send
from admit.batch.hosts import launch, ssh
from admit.batch.records.environment import afresh, unpacked
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import AdmitError, BadRequest
from admit.job.command import original_environment
from admit.machine.rules import read_policy
from admit.model.claim import LEASE
from admit.model.job import QUEUED, JobInput, JobRecord
from admit.model.request import parse_request
from admit.util import records
from admit.util.ids import new_id
from admit.util.users import current_user

UPDATABLE = "priority", "time_limit"


def parse_changes(**typed: object) -> dict[str, Any]:
    given = {key: value for key, value in typed.items() if value is not None}
    if not given:
        raise BadRequest("there is nothing to change", "give --priority or --time-limit")
    request = parse_request(lambda key: f"--{key.replace('_', '-')}", **given)
    return {key: getattr(request, key) for key in given}


def update(lookup: JobLookup, job: FoundJob, changes: dict[str, Any]) -> None:
    """Change a queued job's request, on each host that has it."""
    _require_queued(job)
    if changes.get("priority") == "high":
        policy = read_policy(lookup.machine)
        if not policy.trusts(current_user()):
            raise AdmitError(f"only {', '.join(policy.admins)} may use --priority high", "ask one")
    far = [host for host in job.hosts if host != lookup.host]
    addresses = [lookup.require_address(host, job, f"update {job.id} ...") for host in far]
    update_here(lookup, job.id, changes)
    settings, terms = lookup.machine.settings, {"job": job.id, "changes": changes}
    failures = ssh.failures(lambda to: ssh.ask(settings, to, "update", **terms), addresses)
    _require_queued(lookup.read([job.id])[job.id])  # it may have started meanwhile
    if failures:
        raise AdmitError(f"{job.id} is unchanged on {failures[0].cause}", failures[0].fix)


def update_here(lookup: JobLookup, job_id: str, changes: dict[str, Any]) -> None:
    for spool in lookup.folder.spools_here:
        if record := spool.record(job_id):
            spool.change(record, **changes)
            if spool.is_open(job_id):
                spool.poke(job_id)
                launch.wake(spool, lookup.machine.say)


def retry(lookup: JobLookup, jobs: Sequence[FoundJob]) -> Iterator[JobRecord]:
    """Submit each finished job's command, folder and environment again, to the same hosts."""
    if job := next((job for job in jobs if not job.is_over), None):
        raise AdmitError(f"{job.id} is still {job.state}", "cancel it first, or wait for it")
    return (_submit_again(lookup, job) for job in jobs)


def _submit_again(lookup: JobLookup, job: FoundJob) -> JobRecord:
    machine = lookup.machine
    record, job_input = _as_submitted(lookup, job)
    if record.sweep:
        raise AdmitError(
            f"{job.id} is a host's part in a sweep",
            "repeat the `admit sweep` command, which resumes it on the hosts that have stopped",
        )
    if job_input:
        environment = unpacked(job_input.variables)
    else:
        machine.say(f"the environment of {job.id} has been deleted, so it gets this one")
        environment = original_environment()
    if not job_input or environment.get(LEASE) not in machine.folder.scan().holders:
        environment = afresh(environment)  # any reservation that it was in has ended
    addresses = [
        machine.settings.host if o.host == lookup.host else o.address for o in record.offers
    ]
    again = replace(record, id=new_id(), submitted_at=time.time(), origin=lookup.host)
    again = replace(again, offers=(), after=(), begin_at=None)
    stdin = job_input.stdin if job_input else None
    return send(
        machine, again, environment, stdin, () if record.hosts == (lookup.host,) else addresses
    )


def _as_submitted(lookup: JobLookup, job: FoundJob) -> tuple[JobRecord, JobInput | None]:
    if job.record:
        return job.record, lookup.folder.input(job.id)
    address = lookup.require_address(job.hosts[0], job, f"retry {job.id}")
    reply = ssh.ask(lookup.machine.settings, address, "record", job=job.id)
    job_input = reply["input"] and records.from_record(JobInput, reply["input"])
    return records.from_record(JobRecord, reply["job"]), job_input


def _require_queued(job: FoundJob) -> None:
    if job.state != QUEUED:
        raise AdmitError(f"{job.id} is {job.state}", "only a queued job can be changed")
