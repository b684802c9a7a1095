"""What `admit jobs` shows. The field names are the keys of its JSON."""

import contextlib
import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from admit.batch.commands.changes import in_words
from admit.batch.commands.job_report import Reports, result_here, usage_with_no_claim
from admit.batch.commands.positions import Positions
from admit.batch.commands.reasons import Reasons
from admit.batch.hosts.revival import revive_elsewhere, revive_here
from admit.batch.records.found_job import oldest_first
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.tidy import tidy_if_due
from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.model.code import Code
from admit.model.device import Device
from admit.model.job import DONE, LOST, QUEUED, RUNNING
from admit.model.usage import Usage
from admit.util import records
from admit.util.portable_text import native
from admit.util.text import printable
from admit.views.running_usage import running_usage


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
    """Turns jobs into their status."""

    def __init__(
        self,
        lookup: JobLookup,
        known: Sequence[FoundJob],
        retries: Mapping[str, FoundJob] | None = None,
    ) -> None:
        self._lookup, self._machine = lookup, lookup.machine
        self._known, self._reasons = known, Reasons(lookup, known)
        self._positions = Positions(lookup, self._reasons)
        self._retries = retries or {}

    def describe(self, job: FoundJob, with_position: bool = False) -> JobStatus:
        attempt, record = job.attempt, job.record
        # The figures of an attempt that is to be followed by another are not the job's.
        last = attempt if attempt and attempt.state != QUEUED and not attempt.is_starting else None
        result, result_error = result_here(self._lookup, job)
        return JobStatus(
            id=job.id,
            name=job.summary.name,
            state=job.state,
            reason=self._reasons.of(job),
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
            position=self._positions.of(job) if with_position else None,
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
        attempts = (job.attempt for job in self._known if job.state == RUNNING)
        return running_usage(self._machine, {a.claim for a in attempts if a and a.claim})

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


def list_jobs(
    machine: Machine,
    typed: Sequence[str],
    since: float,
    only_failed: bool,
    may_be_polled: bool = False,
    most_ended: int | None = None,
) -> list[JobStatus]:
    """The jobs named or, with none, those not over by `since`. It restarts their runners first.

    With `may_be_polled`, it spares the login that would tell which devices a job elsewhere runs on.
    With `most_ended` it lists only so many that are over, the latest, and says if there are more.
    """
    lookup = JobLookup(machine)
    jobs = known = _revived(lookup, typed)
    with contextlib.suppress(AdmitError, OSError):
        tidy_if_due(machine)
    if not typed:
        past = lookup.past
        jobs = past.failed_since(since) if only_failed else jobs + _ended(lookup, since, most_ended)
    may_be_retried = not typed or any(job.is_over and job.state != DONE for job in jobs)
    retries = lookup.retries_of(job for job in jobs if job.is_over and may_be_retried)
    shown = [j for j in jobs if not only_failed or (j.has_failed and j.id not in retries)]
    describer = Describer(lookup, known, retries)
    if not typed:
        return list(map(describer.describe, oldest_first(shown)))
    reports = Reports(lookup, shown, may_be_polled)
    return [describer.in_full(job, reports) for job in shown]


def _revived(lookup: JobLookup, typed: Sequence[str]) -> list[FoundJob]:
    """The jobs named, or else the unfinished ones, once silent hosts have had their say."""

    def read() -> list[FoundJob]:
        found = {job.id: job for job in map(lookup.find, typed)}.values()
        return oldest_first(found) if typed else lookup.past.unfinished()

    if lookup.folder.spools:
        revive_here(lookup)
    jobs = read()  # this asks the questions that a revived host answers
    if is_any_unheard := any(job.unheard for job in jobs):
        revive_here(lookup)
    if revive_elsewhere(lookup, jobs) or is_any_unheard:
        lookup.look_again()
        return read()
    return jobs


def _ended(lookup: JobLookup, since: float, most: int | None) -> list[FoundJob]:
    jobs = lookup.past.ended_since(since, most and most + 1)
    if most and len(jobs) > most:
        lookup.machine.say(
            f"only the {most} jobs that ended last are shown; `--since 7d` shows the whole week"
        )
        return jobs[1:]
    return jobs
