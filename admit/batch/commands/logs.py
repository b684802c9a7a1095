"""`admit logs`: a job's output, from this disk if it is there and else by SSH."""

import os
import time
from collections.abc import Callable
from typing import BinaryIO

from admit.batch.commands.waiting import watch
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import AdmitError
from admit.util.files import os_error_as
from admit.util.portable_text import native

_PAUSE_SECONDS = 0.1
_ENDING_CHECK_SECONDS = 0.3


def show_log(lookup: JobLookup, job: FoundJob, output: BinaryIO, follow: bool) -> None:
    """Write a job's log. With `follow`, wait for the job to start, and go on until it has ended."""
    if follow and not job.has_run and not job.is_over:
        lookup.machine.say(f"{job.id} is queued; its output follows when it starts")
        job = next(now for (now,) in watch(lookup, [job]) if now.has_run or now.is_over)
    if not job.attempt or not job.has_run:
        why = "never started" if job.is_over else "has not started; -f waits for it"
        return lookup.machine.say(f"{job.id} is {job.state}, and {why}")
    host = job.attempt.host
    if host == lookup.host or (job.attempt_is_on_disk and os.path.exists(native(job.log or ""))):
        with open_log(job) as log:
            return copy(log, output, (lambda: has_ended(lookup, job.id)) if follow else None)
    from admit.batch.hosts import ssh

    address = lookup.require_address(host, job, f"logs {'-f ' * follow}{job.id}")
    with ssh.Call(lookup.machine.settings, address) as call:
        call.ask("log", job=job.id, follow=follow)
        return call.copy_rest(output)


def open_log(job: FoundJob) -> BinaryIO:
    if not job.log:
        raise AdmitError(f"there is no record of {job.id} here", "check state_dir")
    deadline = time.monotonic() + 2 * (job.ended_at is None)
    while not os.path.exists(native(job.log)) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)  # an attempt begins a moment before its log
    with os_error_as(AdmitError, f"can't read {job.log}", "was it deleted?"):
        return open(native(job.log), "rb", buffering=0)


def has_ended(lookup: JobLookup, job_id: str) -> bool:
    job = lookup.read([job_id], tolerate_outage=True).get(job_id)
    return not job or job.is_over


def copy(log: BinaryIO, output: BinaryIO, is_over: Callable[[], bool] | None) -> None:
    """Copy a log to its end, and go on as it grows until `is_over` says so."""
    over, checked_at = is_over is None, 0.0
    while True:
        while data := log.read(1 << 16):
            output.write(data)
            output.flush()
        if over:
            return
        if is_over and time.monotonic() - checked_at > _ENDING_CHECK_SECONDS:
            over, checked_at = is_over(), time.monotonic()
        time.sleep(0 if over else _PAUSE_SECONDS)
