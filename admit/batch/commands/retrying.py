"""`admit retry`: submitting finished jobs again, in the order that they had."""

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from admit.batch.commands.pinning import Taken, script_on_input, with_programs, with_snapshot
from admit.batch.commands.submission import send
from admit.batch.hosts import ssh
from admit.batch.hosts.code_transfer import fetch_code
from admit.batch.hosts.intake import check_folder
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.renaming import adopt_renamed
from admit.errors import AdmitError
from admit.job.command import original_environment
from admit.job.environment import Environment, afresh, unpacked
from admit.model.claim import LEASE
from admit.model.job import DONE, Dependency, JobInput, JobRecord
from admit.util import records
from admit.util.ids import new_id


class _Again(NamedTuple):
    job: JobRecord
    environment: Environment
    stdin: str | None


def retry(
    lookup: JobLookup, jobs: Sequence[FoundJob], same_code: bool, live: bool
) -> Iterator[JobRecord]:
    """Submit each job's command, folder and environment again, to the same hosts.

    Every snapshot is taken before any job is submitted, so that a chain has one version.
    """
    if job := next((job for job in jobs if not job.is_over), None):
        raise AdmitError(f"{job.id} is still {job.state}", "cancel it first, or wait for it")
    adopt_renamed(lookup.folder, even_if_idle=True)
    taken: Taken = {}
    prepared = {job.id: _prepared(lookup, job, same_code, live, taken) for job in jobs}
    wanted = list(prepared)
    sent: dict[str, JobRecord] = {}

    def submit(old_id: str) -> None:
        job, environment, stdin = prepared.pop(old_id)
        earlier = _earlier_work(lookup, job, set(wanted) - {old_id})
        for other in earlier:
            if other in prepared:
                submit(other)
        own = [lookup.host if lookup.is_here(o.host) else o.address for o in job.offers]
        addresses = () if all(map(lookup.is_here, job.hosts)) else own
        after = tuple(filter(None, (_wait_for(lookup, *one, sent) for one in earlier.items())))
        job = replace(job, id=new_id(), submitted_at=time.time(), origin=lookup.host)
        job = replace(job, offers=(), after=after, begin_at=None, begin_delay=None, retry_of=old_id)
        awaited = {*sent, *(dependency.id for dependency in after)}
        job = replace(job, was_after=tuple(i for i in earlier if i not in awaited))
        announce = functools.partial(sent.__setitem__, old_id, job)
        sent[old_id] = send(lookup.machine, job, environment, stdin, addresses, announce)

    try:
        for job in sorted(jobs, key=lambda job: job.summary.submitted_at):
            if job.id in prepared:
                submit(job.id)
    finally:  # the ids of those that were submitted are needed most if another was not
        yield from (sent[old_id] for old_id in wanted if old_id in sent)


def _prepared(
    lookup: JobLookup, found: FoundJob, same_code: bool, live: bool, taken: Taken
) -> _Again:
    machine, settings = lookup.machine, lookup.machine.settings
    job, job_input = as_submitted(lookup, found, "retry")
    if job.sweep:
        raise AdmitError(
            f"{job.id} is a host's part in a sweep",
            "repeat the `admit sweep` command, which resumes it on the hosts that have stopped",
        )
    if job_input:
        environment, stdin = unpacked(job_input.variables), job_input.stdin
    else:
        environment, stdin = original_environment(), script_on_input(job, None)
        machine.say(f"the environment of {job.id} has been deleted, so it gets this one")
        job = replace(job, programs=())
    if not job_input or environment.get(LEASE) not in machine.folder.scan().holders:
        environment = afresh(environment)  # any reservation that it was in has ended
    if not same_code:
        check_folder(job)
        job = with_snapshot(settings, replace(job, live=live or job.live), environment, taken)
    elif job.snapshot:
        fetch_code(settings, job.snapshot.code.id, addresses_of(lookup, found))
    else:
        raise AdmitError(f"{job.id} has no snapshot of its code", "leave out --same-code")
    return _Again(with_programs(settings, job, environment, stdin), environment, stdin)


def _earlier_work(lookup: JobLookup, job: JobRecord, given: set[str]) -> dict[str, bool]:
    """The latest try at each job that this one waited for, and whether it had to succeed.

    Of the jobs that those waited for in turn, only the given ones count.
    """

    def latest(job_id: str) -> str:
        found = None if job_id in given else lookup.read([job_id]).get(job_id)
        return lookup.latest_try(found).id if found else job_id

    def named_by(record: JobRecord) -> dict[str, bool]:
        named = dict.fromkeys(record.was_after, True) | {d.id: d.must_succeed for d in record.after}
        return {latest(job_id): must_succeed for job_id, must_succeed in named.items()}

    found = named_by(job)
    unread, seen = [i for i in found if i not in given], set(found)
    while unread and given:
        record = lookup.folder.record(unread.pop())
        for other, must_succeed in named_by(record).items() if record else ():
            if other in given:
                found.setdefault(other, must_succeed)
            elif other not in seen:
                unread.append(other)
                seen.add(other)
    return found


def _wait_for(
    lookup: JobLookup, job_id: str, must_succeed: bool, sent: Mapping[str, JobRecord]
) -> Dependency | None:
    """None for earlier work that has succeeded, or is long forgotten."""
    if again := sent.get(job_id):
        return Dependency(again.id, again.hosts, must_succeed)
    if not (found := lookup.read([job_id]).get(job_id)) or found.state == DONE:
        return None
    if found.is_over and must_succeed:
        lookup.machine.say(f"it waits for {job_id}, which did not succeed; retry them together")
    return Dependency(job_id, found.hosts, must_succeed)


def as_submitted(
    lookup: JobLookup, job: FoundJob, command: str
) -> tuple[JobRecord, JobInput | None]:
    """A job's record and input, from this disk or from its host."""
    if job.record:
        return job.record, lookup.folder.input(job.id)
    address = lookup.require_address(job.hosts[0], job, f"{command} {job.id}")
    reply = ssh.ask(lookup.machine.settings, address, "record", job=job.id)
    job_input = reply["input"] and records.from_record(JobInput, reply["input"])
    return records.from_record(JobRecord, reply["job"]), job_input


def addresses_of(lookup: JobLookup, job: FoundJob) -> list[str]:
    """Those of a job's other hosts that the user has named."""
    others = (host for host in job.hosts if not lookup.is_here(host))
    return list(filter(None, (lookup.address_of(host, job) for host in others)))
