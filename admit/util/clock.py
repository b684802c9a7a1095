"""Telling the time, and telling one boot of this host from another."""

import contextlib
import functools
import time
import zlib
from typing import Protocol

SMALLEST_STEP = 1.0
"""A smaller difference may only be a pause between reading the two clocks."""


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


def setting() -> str:
    """How the wall clock is set now. Store it beside a time, for `step_since`."""
    return f"{boot_id()} {booted_at()}"


def step_since(setting: str | None) -> float:
    """How far the wall clock has been stepped since then. 0 if that was in another boot."""
    boot, _, then = (setting or "").partition(" ")
    with contextlib.suppress(ValueError):
        if boot == boot_id() and abs(step := booted_at() - float(then)) > SMALLEST_STEP:
            return round(step, 1)
    return 0.0
