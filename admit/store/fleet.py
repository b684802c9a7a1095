"""What each host's exporter keeps in Redis, and what it reads back."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from admit import records
from admit.claim import Claim
from admit.device import Device, identified_gpus
from admit.store.connection import Connection
from admit.store.history import Lived, Measured, parse_entry
from admit.store.leases import Leases, parse_claims

FORMAT = 1
REMEMBERED_SECONDS = 7 * 86400
NAMESAKE = "~"
"""Between a host name and the start of a GPU's UUID, for a second machine of that name."""
_HOSTS_AT_ONCE = 200


@dataclass(frozen=True)
class Sighting:
    """What the exporter sees of one lease on one of its devices."""

    claim: str
    device: str
    pids: tuple[int, ...] = ()
    last_active: float | None = None
    idle_seconds: float | None = None
    idle: bool = False
    """Whether that is long enough to be stale."""


@dataclass(frozen=True)
class Readings:
    host: str
    devices: tuple[Device, ...] = ()
    sightings: tuple[Sighting, ...] = ()
    unregistered: tuple[Claim, ...] = ()
    """Holders and waiters in the claim folder that Redis doesn't have."""
    simulated: bool = False
    fresh_for: float = 30.0
    """With no newer readings after this many seconds, the host is silent."""


class Published(NamedTuple):
    readings: Readings | None
    age: float
    """Seconds since they were written, by Redis's clock."""
    drains: list[Claim]

    @property
    def fresh(self) -> Readings | None:
        return self.readings if self.readings and self.age <= self.readings.fresh_for else None


class Fleet:
    def __init__(self, connection: Connection) -> None:
        self._redis = connection
        self._keys = connection.keys
        self._suffix = ""

    def publish(self, readings: Readings, measured: Mapping[str, Measured] | None = None) -> None:
        """If another machine is publishing under the host's name, this one's gets a suffix."""
        keys, gpus = self._keys, identified_gpus(readings.devices)
        brief = replace(readings, devices=tuple(replace(d, links=()) for d in readings.devices))
        pairs = [text for key, entry in (measured or {}).items() for text in (key, _text(entry))]
        fresh_ms = max(round(readings.fresh_for * 1000), 1)
        terms = _text(brief), REMEMBERED_SECONDS * 1000, " ".join(gpus), fresh_ms

        def publish_as(name: str) -> int:
            wanted = keys.hosts, keys.readings(name), keys.deadlines, keys.activity
            every_key = *wanted, keys.publisher(name)
            return int(self._redis.run("fleet_publish", every_key, name, *terms, *pairs))

        answer = publish_as(readings.host + self._suffix)
        if answer < 0 and not self._suffix:
            self._suffix = f"{NAMESAKE}{gpus[0].removeprefix('GPU-')[:8]}"
            answer = publish_as(readings.host + self._suffix)
        if answer > 0:
            Leases(self._redis).record_expiries()

    def hosts(self) -> list[str]:
        """Those whose exporter has written in the last week."""
        return list(self._redis.call("ZRANGE", self._keys.hosts, 0, -1))

    def read(self, hosts: Sequence[str]) -> dict[str, Published]:
        keys, found = self._keys, {}
        for start in range(0, len(hosts), _HOSTS_AT_ONCE):
            page = hosts[start : start + _HOSTS_AT_ONCE]
            wanted = [key for host in page for key in self._keys_of(host)]
            answers = self._redis.run("fleet_read", [keys.hosts, *wanted], *page)
            for host, (text, age, drains) in zip(page, answers, strict=True):
                readings = records.from_text(Readings, text) if age >= 0 else None
                found[host] = Published(readings, age / 1000, list(parse_claims(drains)))
        return found

    def _keys_of(self, host: str) -> tuple[str, str]:
        return self._keys.readings(host), self._keys.drains(own_name(host))

    def measured(self, ids: Sequence[str]) -> dict[str, Measured]:
        """For each of these leases, its entry or else an empty one."""
        texts = self._redis.call("HMGET", self._keys.activity, *ids) if ids else ()
        entries = (records.from_text(Measured, text) or Measured() for text in texts)
        return dict(zip(ids, entries, strict=True))

    def endings(self, host: str, after: str) -> Iterator[tuple[str, Claim]]:
        """The host's ended leases after a position in its stream, each with its own position."""
        entries = self._redis.call("XRANGE", self._keys.endings(host), f"({after}", "+")
        for position, fields in entries:
            try:
                entry = parse_entry(position, fields)
            except (ValueError, KeyError):  # junk
                continue
            if isinstance(entry, Lived):
                yield position, replace(entry.claim, ended_at=entry.end)


def own_name(shown: str) -> str:
    """The name that a machine has for itself, from the one that it is published under."""
    return re.sub(rf"{NAMESAKE}[0-9a-f]{{8}}$", "", shown)


def _text(data: Any) -> str:
    return records.dumps({"format": FORMAT, **records.to_record(data)})
