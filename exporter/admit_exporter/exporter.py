"""The cycle: read the sources, write the snapshot that scrapes get, and publish to Redis.

A scrape never waits for a source, and no number of scrapes adds to the load on the driver.
"""

import functools
import gzip
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.model.device import identified_gpus
from admit.model.readings import Readings
from admit.settings import Settings
from admit_exporter.accounting.first_zeros import FirstZeros
from admit_exporter.collectors.base import Collector
from admit_exporter.collectors.calendar import CalendarCollector
from admit_exporter.collectors.claims import ClaimsCollector
from admit_exporter.collectors.dcgm import DcgmCollector
from admit_exporter.collectors.itself import SelfCollector
from admit_exporter.collectors.nvml import NvmlCollector
from admit_exporter.collectors.pool import PoolCollector
from admit_exporter.collectors.renderer import Renderer
from admit_exporter.options import Options
from admit_exporter.page.status import StatusReader
from admit_exporter.sources.base import Health, Source
from admit_exporter.sources.claims import ClaimsReader, ClaimsReading
from admit_exporter.sources.nvml import GpuReader, Gpus
from admit_exporter.sources.redis import RedisReader, RedisReading

_log = logging.getLogger(__name__)
_GLANCE_SECONDS = 0.5
# How long a cycle waits for a slow source before it goes on with that source's last reading.
_PATIENCE_SECONDS = 3.0
_PUBLISHING_SECONDS = 0.5


class Snapshot:
    """What scrapes are served until the next cycle: the metrics, and each source's health."""

    def __init__(self, text: bytes, sources: dict[str, Health], fresh_until: float) -> None:
        self.text, self.sources, self.fresh_until = text, sources, fresh_until
        self.reached_prometheus = False

    @functools.cached_property
    def gzipped(self) -> bytes:
        return gzip.compress(self.text, compresslevel=1)

    @property
    def healthy(self) -> bool:
        """Whether every source but Redis is up. Restarting the exporter would not help Redis."""
        return all(health.up for name, health in self.sources.items() if name != "redis")


class Exporter:
    """Joins the three sources into snapshots.

    The main thread calls `cycle`, each source reads on a thread of its own, and the server's
    threads call `snapshot`. Readings never change once made, so they cross threads with no lock.
    `_writing` guards the snapshot, the renderer and the first zeros.
    """

    def __init__(self, settings: Settings, options: Options) -> None:
        self._settings, self._options = settings, options
        self._gpu_reader = GpuReader(settings, options)
        self._nvml = Source("nvml", self._gpu_reader.read, options.fresh_for)
        self._redis_reader = self._redis = None
        if settings.redis_url:
            # A Machine's claim folder is for one thread, so each source has its own.
            self._redis_reader = RedisReader(self._new_machine(), self._uuids)
            self._redis = Source("redis", self._redis_reader.read, options.fresh_for)
        endings = self._redis_reader.endings if self._redis_reader else deque()
        self._reader = ClaimsReader(self._new_machine(), options, endings)
        self._claims = Source(
            "claims", self._read_claims, options.fresh_for, self._reader.glance, _GLANCE_SECONDS
        )
        self._renderer, self._first_zeros = Renderer(), FirstZeros()
        self._writing = threading.Lock()
        self._snapshot = Snapshot(b"", {}, 0.0)
        self.status = StatusReader(settings, options.interval, self._readings)

    def cycle(self) -> None:
        self._nvml.refresh()
        if not self._nvml.last:  # Redis is asked about the devices, so they come first
            self._nvml.wait(time.monotonic() + _PATIENCE_SECONDS)
        if self._redis:
            self._redis.refresh()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        self._nvml.wait(deadline)
        if self._redis:
            self._redis.wait(deadline)
        self._claims.refresh()
        self._claims.wait(time.monotonic() + _PATIENCE_SECONDS)
        if self._redis:
            self._redis.begin("publish", self._publish)
            self._redis.wait(max(deadline, time.monotonic() + _PUBLISHING_SECONDS))
        with self._writing:
            self._snapshot = self._take_snapshot()
        self.status.rest_if_unwatched()

    def snapshot(self) -> Snapshot:
        """The current snapshot, rewritten first if a reading on it has grown too old."""
        with self._writing:
            if time.monotonic() >= self._snapshot.fresh_until:
                self._snapshot = self._take_snapshot()
            return self._snapshot

    def close(self) -> None:
        self._gpu_reader.close()

    def _new_machine(self) -> Machine:
        machine = Machine(self._settings, _log.warning)
        machine.gpus = lambda: identified_gpus((self._nvml.last or Gpus()).devices)
        return machine

    def _gpus(self) -> Gpus:
        return self._nvml.fresh or (self._nvml.last or Gpus()).outdated()

    def _uuids(self) -> tuple[str, ...]:
        return tuple(device.uuid for device in (self._nvml.last or Gpus()).devices)

    def _from_redis(self) -> RedisReading | None:
        return self._redis.fresh if self._redis else None

    def _read_claims(self) -> ClaimsReading:
        claims = self._reader.read(self._gpus(), self._gpu_reader.xids, self._from_redis())
        self._gpu_reader.let_go = claims.is_drained_and_empty
        return claims

    def _readings(self) -> tuple[Readings, float | None]:
        """This host as last read, and when. Raises AdmitError if its claims can't be read."""
        if claims := self._claims.fresh:
            return claims.readings, self._claims.health.last_success
        raise AdmitError("the claims source is down")

    def _publish(self) -> None:
        if self._redis_reader and self._from_redis() and (claims := self._claims.fresh):
            self._redis_reader.publish(claims.readings, claims.measured)

    def _take_snapshot(self) -> Snapshot:
        sources: list[Source[Any]] = list(filter(None, (self._nvml, self._claims, self._redis)))
        health = {source.name: source.health for source in sources}
        lapses = [source.fresh_until for source in sources if health[source.name].up]
        if self._snapshot.reached_prometheus:
            self._first_zeros.note_scrape()
        text = self._renderer.render(self._collectors(health))
        return Snapshot(text, health, min(lapses, default=float("inf")))

    def _collectors(self, health: dict[str, Health]) -> Iterator[Collector]:
        host, options = self._settings.host, self._options
        gpus, xids = self._gpus(), self._gpu_reader.xids
        from_redis, claims = self._from_redis(), self._claims.fresh
        yield NvmlCollector(host, gpus, xids, options.critical_xids)
        if claims:
            totals = self._first_zeros.to_serve(claims.totals)
            yield ClaimsCollector(host, replace(claims, totals=totals), gpus, from_redis)
            yield CalendarCollector(host, claims)
        yield PoolCollector(host, from_redis, claims)
        yield SelfCollector(host, health, bool(self._settings.simulate))
        if options.dcgm_names:
            yield DcgmCollector(host, gpus, xids)
