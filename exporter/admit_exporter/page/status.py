"""What `/status.json` serves. It is read only when a viewer asks, and shared by all who do."""

import gzip
import json
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.model.readings import Readings
from admit.settings import Settings
from admit.sweep.summaries import with_sweeps
from admit.views.fleet import as_held_now
from admit.views.local import status_of
from admit_exporter.page.pool_reader import PoolReader

_log = logging.getLogger(__name__)
_UNWATCHED_SECONDS = 5.0
"""For so long after a new report is due, a viewer may yet ask for it."""


@dataclass(frozen=True)
class StatusReply:
    """One status, ready to send."""

    text: bytes
    """Empty if nothing could be read."""
    gzipped: bytes
    is_of_pool: bool
    read_at: float
    began: float
    """`read_at` on the monotonic clock."""
    due: float
    """When it may be read again, on the monotonic clock."""


class StatusReader:
    """Reads the pool or, with no Redis or in an outage, this host. It never asks the driver.

    `readings` gives this host as the exporter last read it, and when that was.

    Viewers' threads call `latest`, and the main thread `rest_if_unwatched`. `_reading` guards
    everything here.
    """

    def __init__(
        self,
        settings: Settings,
        interval: float,
        readings: Callable[[], tuple[Readings, float | None]],
    ) -> None:
        self._interval, self._readings = interval, readings
        self._has_redis, self._pool = bool(settings.redis_url), PoolReader()
        self._host = Machine(replace(settings, redis_url=None))
        self._reading = threading.Lock()
        # All readings are made on one thread, since malloc keeps freed memory for each thread.
        self._thread = ThreadPoolExecutor(1, "admit-page")
        self._report: StatusReply | None = None
        self._complaint = ""

    def latest(self) -> StatusReply:
        """The last report, or a new one if that is due. Those who ask meanwhile wait for it."""
        with self._reading:
            if not self._report or time.monotonic() >= self._report.due:
                self._report = None  # so that there are never two in memory
                self._report = self._thread.submit(self._read).result()
            return self._report

    def rest_if_unwatched(self) -> None:
        """Once viewers have stopped asking, free all that was kept for them. It never waits."""
        if self._reading.acquire(blocking=False):
            if self._report and time.monotonic() >= self._report.due + _UNWATCHED_SECONDS:
                self._report = None
                self._pool.stop()
            self._reading.release()

    def _read(self) -> StatusReply:
        read_at, began = time.time(), time.monotonic()
        text, of_pool = b"", None
        try:
            of_pool = self._pool.read() if self._has_redis else None
            text = of_pool or self._of_host()
            self._complaint = ""
        except Exception as error:
            self._complain(error)
        gzipped = gzip.compress(text, compresslevel=3)
        due = time.monotonic() + self._interval
        return StatusReply(text, gzipped, bool(of_pool), read_at, began, due)

    def _of_host(self) -> bytes:
        machine, (readings, read_at) = self._host, self._readings()
        machine.folder.open()  # again, in case it has been deleted
        holders = {claim.id: claim for claim in machine.folder.scan().held}
        devices = as_held_now(readings, holders)
        status = with_sweeps(status_of(machine, devices, readings.sightings), machine)
        status = replace(status, hosts=[replace(status.hosts[0], read_at=read_at)])
        outage = {"outage": True} if self._has_redis else {}
        return json.dumps(vars(status) | outage, default=vars).encode()

    def _complain(self, error: Exception) -> None:
        if self._complaint != (complaint := str(error) or type(error).__name__):
            self._complaint = complaint
            a_bug = not isinstance(error, AdmitError | OSError)
            _log.error("the page has no status: %s", complaint, exc_info=a_bug)
