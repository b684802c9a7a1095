"""Sending a job its piped input, but only once it has begun to read.

`ssh` takes all its input at once, which ends a `while read` loop after one turn. Here the first
byte is sent without being taken, and nothing is taken until the job has read that byte.
"""

import contextlib
import ctypes
import fcntl
import os
import select
import stat
import threading
from collections.abc import Callable, Iterator

from admit.attach.wire import CHUNK_BYTES, write_all


def chunks_of_stdin(job_reads: threading.Event) -> Iterator[bytes]:
    """At the near end."""
    if first := _peek():
        yield first
        job_reads.wait()
        os.read(0, 1)
    while select.select([0], [], []) and (chunk := os.read(0, CHUNK_BYTES)):
        yield chunk


def _peek() -> bytes:
    """The next byte of a file or a pipe, which stays there. Nothing for any other input."""
    if stat.S_ISREG(os.fstat(0).st_mode):
        return os.pread(0, 1, os.lseek(0, 0, os.SEEK_CUR))
    reading, writing = os.pipe()
    try:
        select.select([0], [], [])
        is_copied = ctypes.CDLL(None).tee(0, writing, ctypes.c_size_t(1), 0) == 1
        return os.read(reading, 1) if is_copied else b""
    finally:
        os.close(reading)
        os.close(writing)


def writer_to_job(pipe: int, on_first_read: Callable[[], None]) -> Callable[[bytes], None]:
    """At the far end. A pipe of one page can't be written to again until it has been emptied."""
    is_first = True

    def write(chunk: bytes) -> None:
        nonlocal is_first
        if not is_first:
            return write_all(pipe, chunk)
        is_first = False
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1)
        write_all(pipe, chunk)
        poller = select.poll()
        poller.register(pipe, select.POLLOUT)
        if poller.poll()[0][1] & select.POLLOUT:
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)
            on_first_read()
        return None

    return write
