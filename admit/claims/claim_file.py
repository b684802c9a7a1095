"""One claim's file: a JSON line, then lines that amend it. Its owner holds an exclusive lock.

The file only ever grows, and is never renamed once published, so no listing can miss it.
"""

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from admit.model.claim import Claim
from admit.util import records

MAX_BYTES = 256 * 1024
# Out of reach of a script's `exec 3>file`, which would close it and drop the lock.
_LOWEST_DESCRIPTOR = 100
_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class ClaimFile:
    """A claim file that this process has published and keeps locked."""

    def __init__(self, folder: str, claim: Claim) -> None:
        self.claim = claim
        nonce = os.urandom(4).hex()
        name = f"{claim.id}.wait" if claim.waiting else f"{claim.id}.{nonce}.hold"
        self.path = f"{folder}/{name}"
        draft = f"{folder}/{claim.id}.{nonce}.draft"
        self.descriptor = os.open(draft, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with contextlib.suppress(OSError):  # the descriptor limit is under 100
                low = self.descriptor
                self.descriptor = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR)
                os.close(low)
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)
            os.fchmod(self.descriptor, 0o644)
            append(self.descriptor, claim.to_record())
            os.rename(draft, self.path)
        except BaseException:
            os.close(self.descriptor)
            remove(draft)
            raise

    def amend(self, **changes: Any) -> None:
        self.claim = replace(self.claim, **changes)
        append(self.descriptor, changes)

    @property
    def deleted(self) -> bool:
        return os.fstat(self.descriptor).st_nlink == 0

    def unlock(self) -> None:
        """Closing is not enough: forked workers and daemons may still have the descriptor."""
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self.descriptor)

    def withdraw(self) -> None:
        """Remove it while still locked, so that nobody takes it for a dead holder's."""
        remove(self.path)
        self.unlock()
        self.close()


def append(descriptor: int, record: records.Record) -> None:
    # The leading line break ends whatever a full disk tore off the line before.
    size = os.fstat(descriptor).st_size
    line = b"\n" * bool(size) + records.dumps(record).encode() + b"\n"
    if size + len(line) > MAX_BYTES:  # readers would take a larger file for junk
        raise OSError(errno.EFBIG, "the claim has been changed too often")
    while line:
        line = line[os.write(descriptor, line) :]


def parse(data: bytes) -> Claim:
    """Read a whole file, or raise ValueError. An amendment that is torn or junk is skipped."""
    first, *amendments = data.split(b"\n")
    record = records.loads(first)
    for line in filter(None, amendments):
        with contextlib.suppress(ValueError):
            record |= records.loads(line)
    return Claim.from_record(record)


@contextlib.contextmanager
def opened(path: str, mode: int = os.O_RDONLY) -> Iterator[tuple[int, os.stat_result]]:
    """Open what may be anything, without following or waiting. ValueError if it is no claim."""
    descriptor = os.open(path, mode | _SAFELY)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise ValueError("not a claim file")
        yield descriptor, status
    finally:
        os.close(descriptor)


def is_locked(descriptor: int) -> bool:
    """Those who ask take a shared lock, so they never look like an owner to each other."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def remove(path: str) -> None:
    """It may be gone already, or be another user's in a sticky folder."""
    with contextlib.suppress(OSError):
        os.unlink(path)
