"""`admit retry`: submitting finished jobs again, in the order that they had."""

import contextlib
import functools
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from admit.batch.commands.awaited import dependency_on, is_a_sweep
from admit.batch.commands.changes import (
    Changes,
    add_to_fix,
    changed,
    in_words,
    note_what_it_keeps,
)
from admit.batch.commands.pinning import Taken, script_on_input, with_programs, with_snapshot
from admit.batch.commands.submission import hosts_meant, send
from admit.batch.hosts import ssh
from admit.batch.hosts.code_transfer import fetch_code
from admit.batch.hosts.intake import check_folder
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.renaming import adopt_renamed
from admit.batch.records.sweep_standing import sweep_in
from admit.batch.slurm.arrays import numbered_ids
from admit.batch.slurm.directed import as_now_written
from admit.errors import AdmitError, BadRequest
from admit.job.command import original_environment
from admit.job.environment import Environment, afresh, on_arrival, unpacked
from admit.manage.cancel import live_claims
from admit.model.claim import LEASE
from admit.model.job import DONE, Dependency, JobInput, JobRecord
from admit.util import records
from admit.util.ids import new_id
from admit.util.text import quoted


@dataclass(frozen=True)
class RetryOptions:
    changes: Changes = field(default_factory=Changes)
    on: Sequence[str] = ()
    """As typed. With none, each job goes to the hosts that it was offered to."""
    same_code: bool = False
    live: bool = False


class _Again(NamedTuple):
    job: JobRecord
    environment: Environment
    stdin: str | None
    addresses: Sequence[str]


def failed_jobs(lookup: JobLookup, since: float) -> list[FoundJob]:
    """Those that `admit jobs --failed` lists, less the parts of sweeps, which it names."""
    from admit.batch.commands.status import list_jobs

    if lookup.machine.has_redis:
        lookup.store.epoch()  # in an outage, a retry on another host would be missed and repeated
    ids = [job.id for job in list_jobs(lookup.machine, (), since, only_failed=True)]
    found = lookup.read(ids)
    jobs = [found[job_id] for job_id in ids if job_id in found]
    for name in dict.fromkeys(filter(None, (job.part_in for job in jobs))):
        if (sweep := lookup.sweep(name)).is_over and sweep.state != DONE:
            resume = f"admit sweep --resume {shlex.quote(name)}"
            resume += " --retry-failed" * bool(sweep.attempt and sweep.attempt.exit_status)
            lookup.machine.say(f"sweep {quoted(name)} is left out; `{resume}` goes on with it")
    return [job for job in jobs if not job.part_in]


def retry(
    lookup: JobLookup,
    jobs: Sequence[FoundJob],
    options: RetryOptions,
    refused: Callable[[str, AdmitError], None] | None = None,
) -> Iterator[JobRecord]:
    """Submit each job's command, folder and environment again.

    Every snapshot is taken before any job is submitted, so that a chain has one version. With
    `refused`, that is told of a job which can't be retried, and the others go on.
    """
    if left := next((job for job in jobs if not job.is_over), None):
        raise AdmitError(f"{left.id} is still {left.state}", "cancel it first, or wait for it")
    adopt_renamed(lookup.folder, even_if_idle=True)

    @contextlib.contextmanager
    def at_work_on(job_id: str) -> Iterator[None]:
        try:
            yield
        except AdmitError as error:
            if not refused:
                raise
            refused(job_id, error)

    submitted, taken = {}, Taken()
    for found in jobs:
        with at_work_on(found.id):
            submitted[found.id] = found, *as_submitted(lookup, found, "retry")
    has_gpu = any(job.needs_gpu for _, job, _ in submitted.values())
    prepared: dict[str, _Again] = {}
    for found, job, job_input in submitted.values():
        own = options
        if has_gpu and not job.needs_gpu and not options.changes.needs_gpu:
            own = replace(options, changes=options.changes.for_no_gpu())  # those are for the others
        with at_work_on(found.id):
            prepared[found.id] = _prepared(lookup, found, job, job_input, own, taken)
    wanted = list(prepared)
    sent: dict[str, JobRecord] = {}

    def submit(old_id: str) -> None:
        job, environment, stdin, addresses = prepared.pop(old_id)
        earlier = _earlier_work(lookup, job, set(wanted) - {old_id})
        if submitted[old_id][0].has_run:  # so any sweep that is forgotten by now had ended
            earlier = {i: must for i, must in earlier.items() if not _is_forgotten_sweep(lookup, i)}
        for other in earlier:
            if other in prepared:
                submit(other)
        waits = {i: _wait_for(lookup, i, must_succeed, sent) for i, must_succeed in earlier.items()}
        after = tuple(filter(None, waits.values()))
        job_id = numbered_ids(lookup.folder, 1)[0] if job.sbatch else new_id()
        job = replace(job, id=job_id, submitted_at=time.time(), origin=lookup.host)
        job = replace(job, offers=(), after=after, begin_at=None, begin_delay=None, retry_of=old_id)
        job = replace(job, was_after=tuple(i for i, wait in waits.items() if not wait))
        announce = functools.partial(sent.__setitem__, old_id, job)
        with at_work_on(old_id), _with_hints(lookup, job, options):
            sent[old_id] = send(lookup.machine, job, environment, stdin, addresses, announce)
            if options.changes.options:
                lookup.machine.say(f"{job.id} asks for {in_words(job.request, job.needs_gpu)}")

    try:
        for found in sorted(jobs, key=lambda job: job.summary.submitted_at):
            if found.id in prepared:
                submit(found.id)
    finally:  # the ids of those that were submitted are needed most if another was not
        yield from (sent[old_id] for old_id in wanted if old_id in sent)


@contextlib.contextmanager
def _with_hints(lookup: JobLookup, job: JobRecord, options: RetryOptions) -> Iterator[None]:
    """Add to the refusal of a changed request what else the user might try."""
    try:
        yield
    except AdmitError as refusal:
        note_what_it_keeps(refusal, job, options.changes)
        if options.changes.choosing_devices and lookup.machine.has_redis and not options.on:
            add_to_fix(refusal, "--on offers it to other hosts")
        raise


def _prepared(
    lookup: JobLookup,
    found: FoundJob,
    job: JobRecord,
    job_input: JobInput | None,
    options: RetryOptions,
    taken: Taken,
) -> _Again:
    machine, settings = lookup.machine, lookup.machine.settings
    if job.sweep:
        raise AdmitError(
            f"{job.id} is a host's part in a sweep",
            "repeat the `admit sweep` command, which resumes it on the hosts that have stopped",
        )
    job = changed(job if options.same_code else as_now_written(job), options.changes)
    if job_input:
        environment, stdin = unpacked(job_input.variables), job_input.stdin
    else:
        environment, stdin = original_environment(), script_on_input(job, None)
        machine.say(f"the environment of {job.id} has been deleted, so it gets this one")
        job = replace(job, programs=())
    named = environment.get(LEASE) if job_input and not job.request.no_nest else None
    reservation = next((c for c in live_claims(machine) if c.id == named), None) if named else None
    if not reservation:
        environment = afresh(environment)
    addresses = _addresses(lookup, job, options.on)
    if reservation and options.on and addresses:
        raise BadRequest(
            "a job in a reservation can't go to another host", "leave out --on, or add --no-nest"
        )
    if not (found.record and any(map(lookup.is_here, job.hosts))):
        environment = on_arrival(environment, original_environment())  # it may now run here
        environment |= {LEASE: reservation.id} if reservation else {}
    if not options.same_code:
        check_folder(job)
        job = replace(job, live=options.live or job.live)
        job = with_snapshot(settings, job, environment, taken)
    elif job.snapshot:
        fetch_code(settings, job.snapshot.code.id, addresses_of(lookup, found))
    else:
        raise AdmitError(f"{job.id} has no snapshot of its code", "leave out --same-code")
    return _Again(with_programs(settings, job, environment, stdin), environment, stdin, addresses)


def _addresses(lookup: JobLookup, job: JobRecord, on: Sequence[str]) -> Sequence[str]:
    """The hosts of a retry, as `send` takes them."""
    if on:
        return hosts_meant(lookup.machine.settings, on)
    if all(map(lookup.is_here, job.hosts)):
        return ()
    return [lookup.host if lookup.is_here(o.host) else o.address for o in job.offers]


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


def _is_forgotten_sweep(lookup: JobLookup, awaited_id: str) -> bool:
    name = sweep_in(awaited_id)
    return bool(name and not is_a_sweep(lookup, name))


def _wait_for(
    lookup: JobLookup, job_id: str, must_succeed: bool, sent: Mapping[str, JobRecord]
) -> Dependency | None:
    """None for earlier work that has succeeded, or is long forgotten."""
    if again := sent.get(job_id):
        return Dependency(again.id, again.hosts, must_succeed)
    if not (found := lookup.read([job_id]).get(job_id)) or found.state == DONE:
        return None
    sweep = sweep_in(job_id)
    if found.is_over and must_succeed:
        what = f"sweep {quoted(sweep)}" if sweep else job_id
        fix = "resume that, and retry this again" if sweep else "retry them together"
        lookup.machine.say(f"it waits for {what}, which did not succeed; {fix}")
    return dependency_on(found, must_succeed)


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
