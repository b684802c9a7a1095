"""What `admit jobs` shows. The field names are the keys of its JSON."""

import contextlib
import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from admit.batch.commands.changes import in_words
from admit.batch.commands.job_report import Reports, result_here, usage_with_no_claim
from admit.batch.hosts.revival import heard_runners, revive_elsewhere, revive_here
from admit.batch.records.lookup import FoundJob, JobLookup, retries_among
from admit.batch.records.sweep_standing import as_shown
from admit.batch.records.tidy import tidy_if_due
from admit.batch.runner.attempts import has_run_out_of_memory
from admit.errors import AdmitError, StoreDown
from admit.machine.fair_share import with_standings
from admit.machine.machine import Machine
from admit.manage.cancel import live_claims
from admit.model.claim import Claim
from admit.model.code import Code
from admit.model.device import Device
from admit.model.job import DONE, FAILED, LOST, QUEUED, RUNNING, SKIPPED
from admit.model.policy import Policy
from admit.model.runner_notice import RunnerNotice
from admit.model.usage import Usage
from admit.planner import queue
from admit.util import records
from admit.util.moments import format_moment
from admit.util.portable_text import native
from admit.util.text import printable
from admit.util.users import current_user
from admit.views.recent_use import pool_policy
from admit.views.running_usage import running_usage

_MOST_NAMED = 3
_MOST_LOOKED_AT = 100
"""A listing looks at the files of no more queued jobs than this."""


@dataclass(frozen=True)
class GrantedDevice:
    uuid: str
    label: str
    name: str | None
    memory_total_bytes: int | None

    @staticmethod
    def of(device: Device) -> "GrantedDevice":
        return GrantedDevice(device.uuid, device.label, device.name, device.memory_total)


@dataclass(frozen=True)
class JobStatus:
    """The fields that have a default are given only for a job that was asked about by id."""

    id: str
    name: str
    state: str
    reason: str | None
    """Why it waits, or ended with no exit status of its own, or that its host is silent."""
    host: str | None
    command: list[str] | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    exit_status: int | None
    signal: int | None
    ending: str | None
    attempt: int
    """How many times it has started."""
    log: str | None
    error_log: str | None
    array_index: int | None
    folder: str | None
    hosts: list[str]
    """Those that it was offered to."""
    position: int | None
    """Its place in the queue, from 1, if it was asked about by id and needs only devices."""
    code: Code | None
    retry_of: str | None
    retried_as: str | None
    """The retry that has taken its place."""
    usage: Usage
    """That of its latest attempt."""
    result: records.Record | None
    """What it wrote to `$ADMIT_RESULT`. A listing has only those on this disk."""
    result_error: str | None
    asked_for: str | None = None
    devices: list[GrantedDevice] | None = None
    advice: list[str] | None = None
    log_end: list[str] | None = None
    """The last lines of a failed or lost job."""


class Describer:
    """Turns jobs into their status. It reads claims, runners and other jobs once, if at all."""

    def __init__(self, lookup: JobLookup, known: Sequence[FoundJob] = ()) -> None:
        self._lookup, self._machine = lookup, lookup.machine
        self._known = {job.id: job for job in known}
        self._retries = retries_among(known)
        self._files_looked_at = 0
        self._queues: dict[str, _HostQueue] = {}

    def describe(self, job: FoundJob, with_position: bool = False) -> JobStatus:
        attempt, record = job.attempt, job.record
        # The figures of an attempt that is to be followed by another are not the job's.
        last = attempt if attempt and attempt.state != QUEUED and not attempt.is_starting else None
        result, result_error = result_here(self._lookup, job)
        return JobStatus(
            id=job.id,
            name=job.summary.name,
            state=job.state,
            reason=self._reason(job),
            host=job.hosts[0] if len(job.hosts) == 1 else None,
            command=list(map(native, record.command)) if record else None,
            submitted_at=job.summary.submitted_at,
            started_at=last.started_at if last else None,
            ended_at=job.ended_at,
            exit_status=last.exit_status if last else None,
            signal=last.signal if last else None,
            ending=last.ending if last else None,
            attempt=job.starts,
            log=job.log and native(job.log),
            error_log=job.error_log and native(job.error_log),
            array_index=record.element.index if record and record.element else None,
            folder=native(record.folder) if record else None,
            hosts=list(job.summary.hosts),
            position=self._position(job) if with_position else None,
            code=self._code(job),
            retry_of=job.summary.retry_of,
            retried_as=retry.id if (retry := self._retries.get(job.id)) else None,
            usage=(last and (last.usage or self._usage_so_far(job))) or Usage(),
            result=result,
            result_error=result_error,
        )

    def in_full(self, job: FoundJob, reports: Reports) -> JobStatus:
        status, found = self.describe(job, with_position=True), reports.findings[job.id]
        usage = (job.state == RUNNING and found.usage) or status.usage
        seconds = (status.ended_at or time.time()) - status.started_at if status.started_at else 0
        return replace(
            status,
            usage=usage,
            result=records.loads(found.result) if found.result else None,
            result_error=found.result_error,
            asked_for=in_words(found.request, found.needs_gpu) if found.request else None,
            devices=(status.started_at and list(map(GrantedDevice.of, found.devices))) or None,
            advice=reports.advice(job, usage, seconds),
            log_end=list(map(printable, found.log_end)),
        )

    def _usage_so_far(self, job: FoundJob) -> Usage | None:
        if job.state == RUNNING and job.attempt and job.attempt.claim:
            return self._running_usage.get(job.attempt.claim)
        return usage_with_no_claim(self._lookup, job)

    @functools.cached_property
    def _running_usage(self) -> dict[str, Usage]:
        attempts = (job.attempt for job in self._known.values() if job.state == RUNNING)
        return running_usage(self._machine, {a.claim for a in attempts if a and a.claim})

    def counts_as_failed(self, job: FoundJob) -> bool:
        return job.state in (FAILED, SKIPPED, LOST) and job.id not in self._retries

    def _code(self, job: FoundJob) -> Code | None:
        attempt, code = job.attempt, job.summary.code
        if not code or not attempt:
            return code
        if attempt.has_started and attempt.written is None:
            return None  # a release from before snapshots has run it
        if attempt.state in (RUNNING, LOST) and job.attempt_is_on_disk:
            from admit.snapshot.running import read_so_far

            return replace(
                code, changed=read_so_far(self._machine.settings, job.id, attempt.starts)
            )
        return replace(code, changed=attempt.changed)

    def _reason(self, job: FoundJob) -> str | None:
        if job.is_over:
            return job.attempt.reason if job.attempt and job.attempt.is_last else None
        if job.unheard:
            return f"waits to hear from {', '.join(job.unheard)}, as Redis may have lost news of it"
        taker = job.listing and job.listing.taken_by
        hosts = (taker,) if taker and not job.attempt else job.hosts
        left = [host for host in hosts if host in self._runners or host not in self._forgotten]
        if hosts and not left:
            return f"{', '.join(hosts)} was forgotten; end it with `admit cancel --force`"
        runners = [self._runners[host] for host in left if host in self._runners]
        if sum(runner.is_silent for runner in runners) == len(left) > 0:
            since = format_moment(time.time() - min(r.silent_seconds for r in runners))
            return f"silent since {since}: {', '.join(left)}"
        if job.state == RUNNING:
            return None
        if job.is_starting:
            return "it is starting"
        if held := self._held_by(job) or self._held_by_a_file(job):
            return held
        why = self._why_it_waits(job, runners)
        if job.attempt and has_run_out_of_memory(job.attempt):
            return f"{job.attempt.reason}; {why}"
        return why

    def _why_it_waits(self, job: FoundJob, runners: Sequence[RunnerNotice]) -> str:
        if waits := [claim for claim in self._waiters if claim.job == job.id and claim.reason]:
            several = len(job.hosts) > 1
            return " | ".join(f"{f'{c.host}: ' * several}{c.reason}" for c in waits)
        trouble = next((runner.trouble for runner in runners if runner.trouble), None)
        return trouble or _after_an_attempt(job) or "behind your earlier jobs"

    def _held_by(self, job: FoundJob) -> str | None:
        """What a queued job needs besides devices."""
        if not job.record:
            return None
        known, after = self._known, job.record.after
        unknown = {d.id: d.hosts for d in after if d.id not in known}
        known |= self._lookup.read(unknown, tolerate_outage=True)
        if left := [d.id for d in after if not (d.id in known and known[d.id].is_over)]:
            more = f" and {len(left) - _MOST_NAMED} more" if len(left) > _MOST_NAMED else ""
            return f"after {', '.join(map(as_shown, left[:_MOST_NAMED]))}{more}"
        if job.record.begin_at and job.record.begin_at > time.time():
            return f"begins at {format_moment(job.record.begin_at)}"
        return None

    def _held_by_a_file(self, job: FoundJob) -> str | None:
        """Its runner says so once the job's turn has come. Before that, only this host can tell."""
        several = len(job.hosts) > 1
        if told := [
            f"{f'{runner.host}: ' * several}{line.partition(' ')[2]}"
            for runner in self._every_runner
            for line in runner.held
            if line.startswith(f"{job.id} ")
        ]:
            return " | ".join(dict.fromkeys(told))
        record = job.record
        if not (record and record.may_be_held and self._lookup.is_only_here(job)):
            return None
        self._files_looked_at += 1
        if self._files_looked_at > _MOST_LOOKED_AT:
            return None
        from admit.batch.records.holds import why_held

        earlier = (self._known[d.id].attempt for d in record.after)
        written = [name for a in (job.attempt, *earlier) if a for name in a.passes_on]
        return why_held(self._machine.settings, record, self._lookup.folder.input(job.id), written)

    def _position(self, job: FoundJob) -> int | None:
        """One more than the requests that are ahead of it now, on the host that has the fewest."""
        if job.state != QUEUED or job.is_starting or self._held_by(job):
            return None
        return 1 + min(self._queue_of(host).count_ahead(job) for host in job.hosts)

    def _queue_of(self, host: str) -> "_HostQueue":
        if host not in self._queues:
            policy, folder = self._pool_policy, self._machine.folder
            if host == self._lookup.host:
                policy = with_standings(folder, folder.scan(), policy)
            waiters = [claim for claim in self._waiters if claim.host == host]
            jobs = [job for job in self._queued if host in job.hosts]
            self._queues[host] = _HostQueue(waiters, jobs, policy)
        return self._queues[host]

    @functools.cached_property
    def _pool_policy(self) -> Policy:
        if self._machine.has_redis:
            with contextlib.suppress(StoreDown):
                return pool_policy(self._machine)
        return Policy()

    @functools.cached_property
    def _queued(self) -> list[FoundJob]:
        self._known |= {job.id: job for job in self._lookup.everything()}
        return [j for j in list(self._known.values()) if j.state == QUEUED and not self._held_by(j)]

    @functools.cached_property
    def _waiters(self) -> list[Claim]:
        return [claim for claim in live_claims(self._machine) if claim.waiting]

    @functools.cached_property
    def _runners(self) -> dict[str, RunnerNotice]:
        """By host, the user's runner that was heard from last."""
        return {runner.host: runner for runner in self._every_runner}

    @functools.cached_property
    def _every_runner(self) -> list[RunnerNotice]:
        found = heard_runners(self._lookup, asks_redis=self._machine.has_redis)
        return sorted(found, key=lambda runner: -runner.silent_seconds)

    @functools.cached_property
    def _forgotten(self) -> set[str]:
        """The hosts that have been retired, and have not reported since."""
        machine = self._machine
        if machine.has_redis:
            from admit.store.fleet import Fleet
            from admit.store.forgotten import read_forgotten

            with contextlib.suppress(StoreDown):
                if retired := set(read_forgotten(machine.connection)):
                    return retired - {machine.settings.host, *Fleet(machine.connection).hosts()}
        return set()


def _after_an_attempt(job: FoundJob) -> str | None:
    if not (last := job.attempt):
        return None
    if not last.has_started:
        return f"{last.host} could not start it: {last.reason}"
    is_offered = last.is_open and last.ending == "failed"
    return f"it has failed on {last.host}, so its other hosts come first" if is_offered else None


class _HostQueue:
    """One host's waiters and this user's ready jobs there, most of which have no waiter yet."""

    def __init__(self, waiters: Sequence[Claim], jobs: Sequence[FoundJob], policy: Policy) -> None:
        self._rank = functools.partial(queue.rank, policy=policy, now=time.time())
        self._own_waiters = {c.job: c for c in waiters if c.job and c.user == current_user()}
        self._own = [self._rank_among_own(job) for job in jobs]
        self._others: list[tuple[queue.Rank, int]] = []
        """Each rank, and how many requests have it."""
        for claim in waiters:
            if not (claim.job and claim.user == current_user()):
                # Of the jobs that one waiter stands for, only the first is promoted.
                behind = self._rank(claim.changed(oldest_at=None)), claim.wait.count - 1
                self._others += (self._rank(claim), 1), behind

    def count_ahead(self, job: FoundJob) -> int:
        rank, among_own = self._rank(self._waiter_for(job)), self._rank_among_own(job)
        others = sum(count for other, count in self._others if other < rank)
        return others + sum(own < among_own for own in self._own)

    def _rank_among_own(self, job: FoundJob) -> queue.Rank:
        """A user's like jobs start in the order of submission, whenever each became ready."""
        rank = self._rank(self._waiter_for(job))
        since = job.record.place if job.record else job.summary.submitted_at
        return rank._replace(since=since, id=job.id)

    def _waiter_for(self, job: FoundJob) -> Claim:
        """The job's waiter, or one like that which it will have."""
        if job.id in self._own_waiters:
            return self._own_waiters[job.id]
        claim = Claim(job.id, user=job.summary.user, since=job.summary.submitted_at)
        if record := job.record:
            return replace(claim, request=record.request, since=record.arrived_at)
        return claim


def list_jobs(
    machine: Machine,
    typed: Sequence[str],
    since: float,
    only_failed: bool,
    may_be_polled: bool = False,
) -> list[JobStatus]:
    """The jobs named or, with none, those not over by `since`. It restarts their runners first.

    With `may_be_polled`, it spares the login that would tell which devices a job elsewhere runs on.
    """
    lookup = JobLookup(machine)

    def read() -> list[FoundJob]:
        found = {job.id: job for job in map(lookup.find, typed)}.values()
        return sorted(found, key=lambda job: job.summary.submitted_at) or lookup.everything()

    jobs = read()  # this asks the questions that a revived host answers
    if any(not job.is_over for job in jobs) or machine.has_redis:
        revive_here(lookup)
        revive_elsewhere(lookup, jobs)
        jobs = read() if any(not job.is_over for job in jobs) else jobs
    with contextlib.suppress(AdmitError, OSError):
        tidy_if_due(machine)
    has_failure = any(job.is_over and job.state != DONE for job in jobs)
    describer = Describer(lookup, lookup.everything() if typed and has_failure else jobs)
    shown = [
        job
        for job in jobs
        if typed or not job.is_over or (job.ended_at or job.summary.submitted_at) >= since
        if not only_failed or describer.counts_as_failed(job)
    ]
    if not typed:
        return list(map(describer.describe, shown))
    reports = Reports(lookup, shown, may_be_polled)
    return [describer.in_full(job, reports) for job in shown]
