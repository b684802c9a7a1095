"""A job's two limits: its time, and how long its devices may do no work.

NVML's utilisation covers only the last sixth of a second to a second, so occasional samples would
miss work between them. They are used only to find a quiet moment. From there the devices are
watched without a break, and work, a reading that is unknown, or a break starts the count again.
"""

import threading
import time
from collections.abc import Callable, Sequence

from admit.errors import AdmitError
from admit.gpu.helper_process import HelperProcess
from admit.model.device import Device
from admit.settings import Settings
from admit.util.threads import start_thread
from admit.util.units import format_duration

EndJob = Callable[[str, str], None]
"""Called from another thread with one of `claim.ENDINGS` and a sentence. It must not block."""

_SAMPLE_SECONDS = 0.1
_LONGEST_BREAK_PER_DEVICE = 1.0
_LONGEST_GLANCE_INTERVAL = 60.0

Warn = Callable[[str | None], None]
"""Gets a warning, and None when work has resumed."""


def watch_for_idleness(
    settings: Settings,
    devices: Sequence[Device],
    timeout: float,
    over: threading.Event,
    warn: Warn,
    end: Callable[[str, str], None],
) -> None:
    """Warn halfway, and call `end` after `timeout` seconds of certain idleness."""
    if any(device.utilization is None for device in devices):
        warn("this device does not report its utilisation, so it is never reclaimed as idle")
        return None
    helper = HelperProcess(settings, resident=True)
    uuids = [device.uuid for device in devices]
    try:
        while not over.is_set():
            if _stays_idle(helper, uuids, timeout, over, warn):
                return end("idle", f"no work on the GPU for {format_duration(timeout)}")
            helper.rest()  # a working job's holder keeps no driver handle
            over.wait(min(timeout / 4, _LONGEST_GLANCE_INTERVAL))
    finally:
        helper.close()
        helper.reap()


def _stays_idle(
    helper: HelperProcess, uuids: list[str], timeout: float, over: threading.Event, warn: Warn
) -> bool:
    """Watch without a break. True after `timeout` of idleness, and False at any doubt."""
    first = last = None
    warned = False
    while not over.wait(_SAMPLE_SECONDS):
        try:
            readings = helper.call("work", uuids, gpus=len(uuids))
        except AdmitError:
            break
        now = time.monotonic()
        interrupted = now - (last or now) > _LONGEST_BREAK_PER_DEVICE * len(uuids)
        if interrupted or any(reading != 0 for reading in readings):
            break
        first, last = first or now, now
        if warned and now - first >= timeout:
            return True
        if not warned and now - first >= timeout / 2:
            warned = True
            warn(
                f"no work on the GPU for {format_duration(timeout / 2)}; it will be reclaimed "
                f"after {format_duration(timeout)} without any"
            )
    if warned:
        warn(None)
    return False


class TimeLimit:
    """Calls `end_job` after `seconds`, if any, from a thread of its own, unless `over` is set.

    Any thread may call `extend_to`.
    """

    def __init__(self, seconds: float | None, end_job: EndJob, over: threading.Event) -> None:
        self._seconds, self._began = seconds or 0.0, time.monotonic()
        self._lock = threading.Lock()
        self._is_running = bool(seconds)
        if seconds:
            start_thread("limit", lambda: self._watch(end_job, over))

    def extend_to(self, seconds: float) -> bool:
        """False if it is too late, or there is no limit."""
        with self._lock:
            if self._is_running:
                self._seconds = max(self._seconds, seconds)
            return self._is_running

    def _watch(self, end_job: EndJob, over: threading.Event) -> None:
        while self._is_running:
            if over.wait(self._began + self._seconds - time.monotonic()):
                return
            with self._lock:
                self._is_running = time.monotonic() < self._began + self._seconds
        end_job("time_limit", f"the time limit of {format_duration(self._seconds)} is up")
