"""Telling the time, and telling one boot of this host from another."""

import functools
import time
import zlib
from typing import Protocol


class Clock(Protocol):
    """The part of the `time` module that a waiter reads. A test passes one that it can set."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...


@functools.cache
def boot_id() -> str:
    """Eight hex digits that change at each boot of this host."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return f"{zlib.crc32(file.read()):08x}"
    except OSError:
        return f"{0:08x}"


def booted_at() -> float:
    """When this host booted, by the wall clock as it is now. A step of that clock changes it."""
    return round(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME), 3)
