"""What only a job's own host knows of it, from this disk or by SSH, and the advice that follows."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from admit.admission.host_use import HostUse
from admit.batch.records.granted import devices_of
from admit.batch.records.log_end import log_end
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.runner.attempts import has_run_out_of_memory
from admit.errors import AdmitError, StoreDown
from admit.gpu.inventory import InventoryFile
from admit.model.device import Device
from admit.model.job import DONE, FAILED, LOST, RUNNING
from admit.model.request import Request
from admit.model.usage import Usage
from admit.settings import is_host_name
from admit.util import processes, records
from admit.util.records import Record
from admit.views import advice

_LINES_SHOWN = 20
_CONNECT_SECONDS, _LOGIN_SECONDS = 3, 10.0


@dataclass(frozen=True)
class Findings:
    """What a job's host can tell of it."""

    request: Request | None = None
    needs_gpu: bool = True
    devices: tuple[Device, ...] = ()
    usage: Usage | None = None
    """For a running job with no GPU, which has no claim to carry it."""
    result: str | None = None
    """A JSON object."""
    result_error: str | None = None
    log_end: tuple[str, ...] = ()


def answer(lookup: JobLookup, question: Record) -> Record:
    """The far end of `Reports`: this host's devices, and its findings on the `jobs` named."""
    jobs = lookup.read(question["jobs"], tolerate_outage=True)
    return {
        "devices": records.encode(InventoryFile(lookup.machine.settings).load().devices),
        "jobs": {i: records.to_record(findings_here(lookup, job)) for i, job in jobs.items()},
    }


def findings_here(lookup: JobLookup, job: FoundJob) -> Findings:
    if not (record := job.record):
        return Findings()
    request = (record.sweep or record).request
    needs_gpu = record.needs_gpu or bool(record.sweep)
    if not job.attempt or not job.has_run or not _is_on_this_disk(lookup, job):
        return Findings(request, needs_gpu)
    devices = devices_of(lookup.folder, job.id, job.attempt.claim)
    lines = log_end(lookup.folder, record, job.attempt.host) if job.state in (FAILED, LOST) else []
    used, (result, error) = usage_with_no_claim(lookup, job), result_here(lookup, job)
    text = records.dumps(result) if result else None
    return Findings(request, needs_gpu, devices, used, text, error, tuple(lines[-_LINES_SHOWN:]))


def result_here(lookup: JobLookup, job: FoundJob) -> tuple[Record | None, str | None]:
    """The object that a job has written to `$ADMIT_RESULT`, or why that can't be read."""
    path = lookup.folder.result_path(job.id)
    if not job.has_run or not os.path.exists(path) or not _is_on_this_disk(lookup, job):
        return None, None
    from admit.sweep.results import read_result

    try:
        return read_result(Path(path)), None
    except AdmitError as error:
        return None, error.cause if job.is_over else None  # else it may be half written


def usage_with_no_claim(lookup: JobLookup, job: FoundJob) -> Usage | None:
    """That of a job which runs here with no GPU, from one look at its processes."""
    if not (attempt := job.attempt) or job.state != RUNNING or attempt.claim:
        return None
    signs = lookup.is_here(attempt.host) and lookup.folder.signs_of_life(job.id, attempt)
    if not signs or not processes.is_alive(signs.command):
        return None
    use = HostUse(processes.pid_of(signs.command))
    use.look()
    return Usage(host_memory_peak_bytes=use.peak_bytes or None, cpu_seconds=use.cpu_seconds)


class Reports:
    """Gathers the findings on some jobs. It asks each other host once, and says if that fails."""

    def __init__(self, lookup: JobLookup, jobs: Sequence[FoundJob], may_be_polled: bool) -> None:
        self._lookup, self._machine = lookup, lookup.machine
        self.findings = {job.id: findings_here(lookup, job) for job in jobs}
        self._devices = {lookup.host: InventoryFile(self._machine.settings).load().devices}
        """By host."""
        wanted: defaultdict[str, list[FoundJob]] = defaultdict(list)
        for job in jobs:
            if not job.attempt or not job.has_run:
                continue
            if not job.is_over and (job.state != RUNNING or (may_be_polled and job.attempt.claim)):
                continue
            if not _is_on_this_disk(lookup, job):
                wanted[job.attempt.host].append(job)
            if has_run_out_of_memory(job.attempt):  # any of its hosts may have a larger card
                for host in job.summary.hosts:
                    wanted[host].append(job)
        if hosts := [host for host in wanted if not lookup.is_here(host)]:
            from admit.batch.hosts import ssh

            for error in ssh.failures(lambda host: self._ask(host, wanted[host]), hosts):
                self._machine.say(f"only part of the report is known: {error}")

    def advice(self, job: FoundJob, usage: Usage, seconds: float) -> list[str]:
        found = self.findings[job.id]
        if not found.request or not job.attempt:
            return []
        if job.state == FAILED and has_run_out_of_memory(job.attempt):
            pool = {**self._published, **{h: d for h, d in self._devices.items() if d}}
            own = {host: pool.pop(host) for host in job.summary.hosts if host in pool}
            return [advice.on_running_out(job.id, found.request, found.devices, usage, own, pool)]
        # The figures of a job that is young, or that soon came to grief, are those of its start.
        if job.state == DONE or seconds >= advice.LONG_SECONDS:
            return advice.on_waste(found.request, found.devices, usage)
        return []

    def _ask(self, host: str, jobs: Sequence[FoundJob]) -> None:
        from admit.batch.hosts import ssh

        address = self._lookup.require_address(host, jobs[0], f"jobs {jobs[0].id}")
        ids = sorted({job.id for job in jobs if job.attempt and job.attempt.host == host})
        with ssh.Call(self._machine.settings, address, _CONNECT_SECONDS, _LOGIN_SECONDS) as call:
            reply = call.ask("job_report", jobs=ids)
        self._devices[host] = tuple(records.from_record(Device, d) for d in reply["devices"])
        for job_id in reply["jobs"].keys() & set(ids):
            self.findings[job_id] = records.from_record(Findings, reply["jobs"][job_id])

    @functools.cached_property
    def _published(self) -> dict[str, tuple[Device, ...]]:
        """The devices of each host that has an exporter. Its name may go into a command."""
        if self._machine.has_redis:
            from admit.store.fleet import Fleet

            with contextlib.suppress(StoreDown):
                fleet = Fleet(self._machine.connection)
                found = fleet.read(list(filter(is_host_name, fleet.hosts())))
                return {name: host.fresh.devices for name, host in found.items() if host.fresh}
        return {}


def _is_on_this_disk(lookup: JobLookup, job: FoundJob) -> bool:
    """Whether its latest attempt was made here, or on a host that shares `state_dir`."""
    if not job.attempt or not job.record:
        return False
    is_shared = job.attempt_is_on_disk and any(
        spool.host == job.attempt.host for spool in lookup.folder.spools
    )
    return is_shared or lookup.is_here(job.attempt.host)
