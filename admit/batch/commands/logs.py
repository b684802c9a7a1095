"""`admit logs`: a job's output, from this disk if it is there and else by SSH."""

import contextlib
import os
import time
import zlib
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import BinaryIO

from admit.batch.commands.waiting import watch
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import AdmitError, StateAway
from admit.util import mounts
from admit.util.files import os_error_as
from admit.util.portable_text import native

_PAUSE_SECONDS = 0.1
_ENDING_CHECK_SECONDS = 0.3


Write = Callable[[bytes], None]


@dataclass
class Shown:
    """What has been shown of a job's log. Its next host may have the same file, or another."""

    size: int = 0
    checksum: int = 0

    def add(self, data: bytes) -> None:
        self.size, self.checksum = self.size + len(data), zlib.crc32(data, self.checksum)


def show_log(lookup: JobLookup, job: FoundJob, output: BinaryIO, follow: bool) -> None:
    """Write a job's log. With `follow`, wait for the job to start, and go on until it has ended."""
    if follow and not job.has_run and not job.is_over:
        lookup.machine.say(f"{job.id} is queued; its output follows when it starts")
        job = next(now for (now,) in watch(lookup, [job]) if now.has_run or now.is_over)
    if not job.attempt or not job.has_run:
        why = "never started" if job.is_over else "has not started; -f waits for it"
        return lookup.machine.say(f"{job.id} is {job.state}, and {why}")
    shown = Shown()
    while True:
        _show_one_hosts(lookup, before := job, output, shown, follow)
        if not follow or len(job.summary.hosts) == 1:
            return None
        job = next(now for (now,) in watch(lookup, [job]) if now.is_over or _has_moved(before, now))
        if not _has_moved(before, job):
            return None


def _show_one_hosts(
    lookup: JobLookup, job: FoundJob, output: BinaryIO, shown: Shown, follow: bool
) -> None:
    def write(data: bytes) -> None:
        shown.add(data)
        writer(output)(data)

    assert job.attempt
    host = job.attempt.host
    is_shared = job.attempt_is_on_disk and os.path.exists(native(job.log or ""))
    if lookup.is_here(host) or is_shared:
        with open_log(job, shown) as log:
            return copy(log, write, (lambda: has_left(lookup, job)) if follow else None)
    from admit.batch.hosts import ssh

    address = lookup.require_address(host, job, f"logs {'-f ' * follow}{job.id}")
    with ssh.Call(lookup.machine.settings, address) as call:
        call.ask("log", job=job.id, follow=follow, shown=astuple(shown))
        return call.copy_rest(write)


def open_log(job: FoundJob, shown: Shown) -> BinaryIO:
    """The log, from after what has been shown if it begins with that."""
    if not job.log:
        raise AdmitError(f"there is no record of {job.id} here", "check state_dir")
    deadline = time.monotonic() + 2 * (job.ended_at is None)
    while not os.path.exists(native(job.log)) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)  # another host may not see a new file at once
    with os_error_as(AdmitError, f"can't read {job.log}", "was it deleted?"):
        log, beginning = open(native(job.log), "rb", buffering=0), Shown()  # noqa: SIM115 (returned)
        while data := log.read(min(shown.size - beginning.size, 1 << 16)):
            beginning.add(data)
        if beginning != shown:
            log.seek(0)
        return log


def has_left(lookup: JobLookup, job: FoundJob) -> bool:
    """Whether a job is over, or has started on another host than it had."""
    with contextlib.suppress(StateAway):
        now = lookup.read([job.id], tolerate_outage=True).get(job.id)
        return not now or now.is_over or _has_moved(job, now)
    return False


def writer(output: BinaryIO) -> Write:
    def write(data: bytes) -> None:
        output.write(data)
        output.flush()

    return write


def copy(log: BinaryIO, write: Write, is_over: Callable[[], bool] | None) -> None:
    """Copy a log to its end, and go on as it grows until `is_over` says so."""
    over, checked_at, path = is_over is None, 0.0, os.fsdecode(log.name)
    while True:
        mounts.refresh(path)
        try:
            data = log.read(1 << 20)
        except OSError:
            if not is_over:
                raise
            time.sleep(_PAUSE_SECONDS)  # its disk is away, or a ticket has lapsed
            _reopen(log, path)
            continue
        if data:
            write(data)
        elif over:
            return
        else:
            if is_over and time.monotonic() - checked_at > _ENDING_CHECK_SECONDS:
                over, checked_at = is_over(), time.monotonic()
            time.sleep(0 if over else _PAUSE_SECONDS)


def _reopen(log: BinaryIO, path: str) -> None:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as again:
        again.seek(log.tell())
        os.dup2(again.fileno(), log.fileno(), inheritable=False)


def _has_moved(before: FoundJob, now: FoundJob) -> bool:
    was, has = before.attempt, now.attempt
    return bool(was and has and has.has_started and has.host != was.host)
