"""What `/status.json` serves. It is read only when a viewer asks, and shared by all who do."""

import gc
import gzip
import json
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from admit.errors import AdmitError, StoreError
from admit.machine.machine import Machine
from admit.model.readings import Readings
from admit.settings import Settings
from admit.sweep.progress import with_sweeps
from admit.views.fleet import as_held_now, fleet_status
from admit.views.local import status_of
from admit.views.schema import Status

_log = logging.getLogger(__name__)
# A large pool takes a second to read, which at a short interval would leave no time for the cycle.
_REST_PER_SECOND_OF_WORK = 4


@dataclass(frozen=True)
class Report:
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

    Viewers' threads call `latest`, and the main thread `forget_if_old`. `_reading` guards the rest.
    """

    def __init__(
        self,
        settings: Settings,
        interval: float,
        readings: Callable[[], tuple[Readings, float | None]],
    ) -> None:
        self._interval, self._readings = interval, readings
        self._pool = Machine(settings)
        self._host = Machine(replace(settings, redis_url=None))
        self._reading = threading.Lock()
        self._report: Report | None = None
        self._complaint = ""

    def latest(self) -> Report:
        """The last report, or a new one if that is due. Those who ask meanwhile wait for it."""
        with self._reading:
            if not self._report or time.monotonic() >= self._report.due:
                self._report = None  # so that there are never two in memory
                self._report = self._read()
            return self._report

    def forget_if_old(self) -> None:
        """Free a report that will not be served again. It never waits for a viewer."""
        if self._reading.acquire(blocking=False):
            if self._report and time.monotonic() >= self._report.due:
                self._report = None
                gc.collect()  # a few spare objects would keep tens of megabytes in use
            self._reading.release()

    def _read(self) -> Report:
        read_at, began, worked = time.time(), time.monotonic(), time.thread_time()
        text, is_of_pool = b"", False
        try:
            status = self._of_pool()
            is_of_pool = status is not None
            outage = {"outage": True} if self._pool.has_redis and not is_of_pool else {}
            keys = vars(status or self._of_host()) | outage
            text = json.dumps(keys, default=_keys_of, separators=(",", ":")).encode()
            self._complaint = ""
        except Exception as error:
            self._complain(error)
        gzipped = gzip.compress(text, compresslevel=3)
        rest = max(self._interval, (time.thread_time() - worked) * _REST_PER_SECOND_OF_WORK)
        return Report(text, gzipped, is_of_pool, read_at, began, time.monotonic() + rest)

    def _of_pool(self) -> Status | None:
        try:
            return (
                with_sweeps(fleet_status(self._pool), self._pool) if self._pool.has_redis else None
            )
        except StoreError:  # the `redis` source logs why
            return None

    def _of_host(self) -> Status:
        machine, (readings, read_at) = self._host, self._readings()
        machine.folder.open()  # again, in case it has been deleted
        holders = {claim.id: claim for claim in machine.folder.scan().held}
        devices = as_held_now(readings, holders)
        status = with_sweeps(status_of(machine, devices, readings.sightings), machine)
        return replace(status, hosts=[replace(status.hosts[0], read_at=read_at)])

    def _complain(self, error: Exception) -> None:
        if self._complaint != (complaint := str(error) or type(error).__name__):
            self._complaint = complaint
            a_bug = not isinstance(error, AdmitError | OSError)
            _log.error("the page has no status: %s", complaint, exc_info=a_bug)


def _keys_of(record: object) -> dict[str, object]:
    """A dataclass's fields. Given `vars` itself, the encoder would let no other thread run."""
    return vars(record)
