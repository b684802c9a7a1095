"""Knowing a process again after pids are reused or a reboot, and setting this one up."""

import contextlib
import itertools
from collections.abc import Callable

from admit.util.clock import boot_id

_POPULATE = {b"rw-p": 23, b"r--p": 22, b"r-xp": 22}
"""By a region's rights, Linux's MADV_POPULATE_WRITE or MADV_POPULATE_READ."""
_STEP_BYTES = 1 << 18
_MOST_OF_A_REGION = 24 << 20
"""A region grows downwards, so this much of its top has the modules, and not a long queue."""


def identity(pid: int) -> str | None:
    """Text that no other process of this host has or will have. None once it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, *fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    started = fields[18].decode()
    return None if state in (b"Z", b"X") else f"{pid} {started} {boot_id()}"


def started_at(pid: int) -> float | None:
    """When a process began, in seconds since 1970. None if it has ended, or is hidden."""
    import psutil

    try:
        return psutil.Process(pid).create_time()
    except (psutil.Error, ValueError):
        return None


def is_alive(known_as: str | None) -> bool:
    pid = (known_as or "").partition(" ")[0]
    return pid.isdecimal() and identity(int(pid)) == known_as


def rename_this_process(name: str) -> None:
    """Set the name that `top` shows and `pkill -x` matches."""
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as file:
        file.write(name)


def unshare_memory(until: Callable[[], bool]) -> None:
    """In a forked process, copy or map the parent's pages now, unless `until` says to stop.

    Else that is done at each page's first use, and those faults add up to milliseconds. Before
    Linux 5.14 this does nothing.
    """
    import ctypes

    advise = ctypes.CDLL(None).madvise
    advise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    with open("/proc/self/maps", "rb") as maps:
        regions = [line.split() for line in maps]
    for (_, rights_before, *_), (span, rights, *_) in itertools.pairwise(regions):
        first, end = (int(address, 16) for address in span.split(b"-"))
        # What follows a guard page is a thread's stack, and mostly unused.
        if rights in _POPULATE and rights_before != b"---p":
            for start in range(max(first, end - _MOST_OF_A_REGION), end, _STEP_BYTES):
                if until():
                    return
                advise(start, min(end - start, _STEP_BYTES), _POPULATE[rights])
