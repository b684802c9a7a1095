"""`admit logs`: a job's output, from this disk if it is there and else by SSH."""

import contextlib
import io
import os
import time
import zlib
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, replace
from typing import TYPE_CHECKING, BinaryIO

from admit.batch.commands.tail import MOST_BYTES_READ, last_lines
from admit.batch.commands.waiting import watch
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import AdmitError, StateAway
from admit.util import mounts, records
from admit.util.files import os_error_as
from admit.util.portable_text import native
from admit.util.text import Say
from admit.util.units import format_size

if TYPE_CHECKING:
    from admit.batch.hosts.ssh import Call

_PAUSE_SECONDS = 0.1
_ENDING_CHECK_SECONDS = 0.3
_MATCHED_BYTES = 4096
"""After a tail, so much of the log's end tells whether the job's next host has the same file."""
_CONNECT_SECONDS, _LOGIN_SECONDS = 3, 8.0
"""For `end_of_log`, whose caller has other things to show."""


Write = Callable[[bytes], None]


@dataclass(frozen=True)
class Wanted:
    """What to show of a log. It goes to the log's host, so the field names are JSON keys."""

    follow: bool = False
    tail: int | None = None
    """Begin with so many last lines."""
    stderr: bool = False
    """The file that has the job's stderr. That is its log, unless it has `#SBATCH --error`."""

    @property
    def as_typed(self) -> str:
        tail = f"--tail {self.tail} " * (self.tail is not None)
        return "-f " * self.follow + tail + "--stderr " * self.stderr

    def path_for(self, job: FoundJob) -> str | None:
        path = (self.stderr and job.error_log) or job.log
        return path and native(path)


@dataclass
class Shown:
    """What has been shown of a job's log. Its next host may have the same file, or another."""

    size: int = 0
    checksum: int = 0
    start: int = 0

    def add(self, data: bytes) -> None:
        self.size, self.checksum = self.size + len(data), zlib.crc32(data, self.checksum)


def show_log(lookup: JobLookup, job: FoundJob, output: BinaryIO, wanted: Wanted) -> None:
    """Write a job's log. To follow it is to wait for the job to start, and go on until its end."""
    follow = wanted.follow
    if job.record and job.record.error_log and not wanted.stderr:
        lookup.machine.say(f"its errors are in another file; see `admit logs --stderr {job.id}`")
    if follow and not job.has_run and not job.is_over:
        lookup.machine.say(f"{job.id} is queued; its output follows when it starts")
        job = next(now for (now,) in watch(lookup, [job]) if now.has_run or now.is_over)
        wanted = replace(wanted, tail=None)  # all of its output is new
    if not job.attempt or not job.has_run:
        why = "never started" if job.is_over else "has not started; -f waits for it"
        return lookup.machine.say(f"{job.id} is {job.state}, and {why}")
    shown = Shown()
    while True:
        _show_one_hosts(lookup, before := job, output, wanted, shown)
        if not follow or len(job.summary.hosts) == 1:
            return None
        job = next(now for (now,) in watch(lookup, [job]) if now.is_over or _has_moved(before, now))
        if not _has_moved(before, job):
            return None
        wanted = replace(wanted, tail=None)


def end_of_log(lookup: JobLookup, job: FoundJob, lines: int) -> list[str]:
    """The last lines of a job's log, from whichever host has it. Empty if the job has not run.

    It raises AdmitError if the log has gone, or its host gives no answer within seconds. The text
    is the job's own, so make it `printable` for a terminal.
    """
    output = io.BytesIO()
    if job.attempt and job.has_run:
        patience = _CONNECT_SECONDS, _LOGIN_SECONDS
        _show_one_hosts(lookup, job, output, Wanted(tail=lines), Shown(), patience)
    return [line.decode(errors="replace") for line in output.getvalue().splitlines()]


def _show_one_hosts(
    lookup: JobLookup,
    job: FoundJob,
    output: BinaryIO,
    wanted: Wanted,
    shown: Shown,
    patience: tuple[int, float] | tuple[()] = (),
) -> None:
    def write(data: bytes) -> None:
        shown.add(data)
        writer(output)(data)

    assert job.attempt
    host, say = job.attempt.host, lookup.machine.say
    is_shared = job.attempt_is_on_disk and os.path.exists(wanted.path_for(job) or "")
    if lookup.is_here(host) or is_shared:
        with open_log(job, wanted, shown) as log:
            show_tail(read_tail(log, wanted), output, say, shown)
            return copy(log, write, (lambda: has_left(lookup, job)) if wanted.follow else None)
    from admit.batch.hosts import ssh

    address = lookup.require_address(host, job, f"logs {wanted.as_typed}{job.id}")
    with ssh.Call(lookup.machine.settings, address, *patience) as call:
        tail = ask_for_log(call, "log", wanted, job=job.id, shown=astuple(shown))
        show_tail(tail, output, say, shown)
        return call.copy_rest(write)


@dataclass(frozen=True)
class LogTail:
    """A log's last lines. Another host sends this, so the field names are JSON keys."""

    text: str
    """In Latin-1, which has a character for any byte."""
    is_cut: bool
    shown: Shown


def read_tail(log: BinaryIO, wanted: Wanted) -> LogTail | None:
    """The last lines, if those are wanted. The file's position is then after them."""
    if wanted.tail is None:
        return None
    with os_error_as(AdmitError, f"can't read {os.fsdecode(log.name)}", "check its disk"):
        text, is_cut = last_lines(log, wanted.tail)
        shown = Shown(start=max(log.tell() - _MATCHED_BYTES, 0))
        shown.add(os.pread(log.fileno(), log.tell() - shown.start, shown.start))
    return LogTail(text.decode("latin-1"), is_cut, shown)


def ask_for_log(call: "Call", operation: str, wanted: Wanted, **terms: object) -> LogTail | None:
    """Have another host send a log. What follows the tail is for `call.copy_rest`."""
    reply = call.ask(operation, **asdict(wanted), **terms)
    if wanted.tail is None:
        return None
    if "tail" not in reply:
        raise AdmitError(f"{call.address} has an admit with no --tail", "upgrade it")
    return records.from_record(LogTail, reply["tail"])


def show_tail(tail: LogTail | None, output: BinaryIO, say: Say, shown: Shown | None = None) -> None:
    if not tail:
        return
    if tail.is_cut:
        say(f"these are all the lines in the log's last {format_size(MOST_BYTES_READ)}")
    writer(output)(tail.text.encode("latin-1"))
    if shown:
        shown.size, shown.checksum, shown.start = astuple(tail.shown)


def open_log(job: FoundJob, wanted: Wanted, shown: Shown) -> BinaryIO:
    """The log, from after what has been shown if it has that."""
    if not (path := wanted.path_for(job)):
        raise AdmitError(f"there is no record of {job.id} here", "check state_dir")
    deadline = time.monotonic() + 2 * (job.ended_at is None)
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)  # another host may not see a new file at once
    with os_error_as(AdmitError, f"can't read {path}", "was it deleted?"):
        log = open(path, "rb", buffering=0)  # noqa: SIM115 (returned)
        found = Shown(start=log.seek(shown.start) if shown.start else 0)
        while data := log.read(min(shown.size - found.size, 1 << 16)):
            found.add(data)
        if found != shown:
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
