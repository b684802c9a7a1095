"""One claim's file: a JSON line, then lines that amend it. Its owner holds an exclusive lock.

The file only ever grows, and keeps its name once published, so no scan of the folder can miss it.
"""

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from typing import Any

from admit.model.claim import Claim
from admit.util import records

MAX_BYTES = 256 * 1024
# The job inherits the descriptor. A script's `exec 3>file` would close a low one, and its lock.
_LOWEST_DESCRIPTOR = 100
# These errors are this process's, and say nothing of the file. If it were skipped as junk, its
# devices would be granted twice.
OUR_OWN_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO, errno.ENOLCK)
_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class ClaimFile:
    """A claim file that this process has published and keeps locked.

    It is written and locked under a draft's name first, so nobody sees it empty or unlocked.
    """

    def __init__(self, folder: str, claim: Claim) -> None:
        self.claim = claim
        nonce = os.urandom(4).hex()
        name = f"{claim.id}.wait" if claim.waiting else f"{claim.id}.{nonce}.hold"
        self.path = f"{folder}/{name}"
        draft = f"{folder}/{claim.id}.{nonce}.draft"
        self.use_descriptor(os.open(draft, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)
            os.fchmod(self.descriptor, 0o644)
            append(self.descriptor, claim.to_record())
            os.rename(draft, self.path)
        except BaseException:
            os.close(self.descriptor)
            remove(draft)
            raise

    def use_descriptor(self, descriptor: int) -> None:
        """Take this descriptor of the file over, as a process that was sent a copy must."""
        self.descriptor = descriptor
        with contextlib.suppress(OSError):  # the descriptor limit is under 100
            self.descriptor = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR)
            os.close(descriptor)

    def amend(self, **changes: Any) -> None:
        self.claim = self.claim.changed(**changes)
        append(self.descriptor, {key: records.encode(value) for key, value in changes.items()})

    @property
    def is_long(self) -> bool:
        """Whether so many amendments have been made that it should be published anew."""
        return os.fstat(self.descriptor).st_size > MAX_BYTES // 16

    @property
    def deleted(self) -> bool:
        return os.fstat(self.descriptor).st_nlink == 0

    def unlock(self) -> None:
        """Drop the lock. Closing would not, while a forked worker still has the descriptor."""
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self.descriptor)

    def withdraw(self) -> None:
        """Delete the file, then unlock it. The other way round, its holder would seem dead."""
        remove(self.path)
        self.unlock()
        self.close()


def append(descriptor: int, record: records.Record) -> None:
    """Add one line to a claim's file, or raise OSError."""
    # The leading line break ends whatever a full disk tore off the line before.
    size = os.fstat(descriptor).st_size
    line = b"\n" * bool(size) + records.dumps(record).encode() + b"\n"
    if size + len(line) > MAX_BYTES:  # readers would take a larger file for junk
        raise OSError(errno.EFBIG, "the claim has been changed too often")
    while line:
        line = line[os.write(descriptor, line) :]


def replace_whole(folder: str, name: str, record: records.Record) -> bool:
    """Write or replace a small file for all to read, in one step. Returns whether that worked."""
    draft = f"{folder}/{name.partition('.')[0]}.{os.urandom(4).hex()}.draft"
    try:
        with open(draft, "x") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(records.dumps(record))
        os.replace(draft, f"{folder}/{name}")
    except BaseException as error:
        remove(draft)
        if isinstance(error, OSError):
            return False
        raise
    return True


def read(descriptor: int) -> Claim:
    """The claim in an open file, with what other processes have added."""
    return parse(os.pread(descriptor, MAX_BYTES, 0))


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
    """Open a claim file that anyone may have written, or raise ValueError if it is none.

    It follows no link and waits on no pipe.
    """
    descriptor = os.open(path, mode | _SAFELY)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise ValueError("not a claim file")
        yield descriptor, status
    finally:
        os.close(descriptor)


def is_locked(descriptor: int) -> bool:
    """Whether the file's owner still has its exclusive lock.

    The test takes a shared lock, so two processes that test at once don't take each other for it.
    """
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def remove(path: str) -> None:
    """Delete a file if possible. It may be gone already, or be another user's."""
    with contextlib.suppress(OSError):
        os.unlink(path)
