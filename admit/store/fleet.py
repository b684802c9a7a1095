"""What each host's exporter keeps in Redis, and what it reads back."""

import functools
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from admit.model.claim import Claim
from admit.model.device import identified_gpus
from admit.model.history import LeaseRecord
from admit.model.readings import Activity, Published, Readings
from admit.store.cards import note_cards, retire_cards
from admit.store.connection import Connection
from admit.store.history import parse_entry
from admit.store.leases import Leases, parse_claims
from admit.util import records

FORMAT = 1
REMEMBERED_SECONDS = 7 * 86400
NAMESAKE = "~"
"""Between a host name and the start of a GPU's UUID, for a second machine of that name."""
_HOSTS_AT_ONCE = 200
_NOTE_CARDS_SECONDS = 60.0
_text = functools.partial(records.to_text, format=FORMAT)


class Fleet:
    """The readings that every host's exporter keeps in Redis."""

    def __init__(self, connection: Connection) -> None:
        self._redis = connection
        self._keys = connection.keys
        self._suffix = ""
        self._note_cards_at = 0.0

    def publish(self, readings: Readings, measured: Mapping[str, Activity] | None = None) -> None:
        """Store a host's readings, and the activity of its leases.

        If another machine is publishing under the same host name, this one's name gets a suffix.
        """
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
        if gpus and time.monotonic() >= self._note_cards_at:
            note_cards(self._redis, readings.host + self._suffix, gpus)
            self._note_cards_at = time.monotonic() + _NOTE_CARDS_SECONDS
        if answer > 0:
            Leases(self._redis).record_expiries()

    def forget(self, host: str) -> None:
        """Drop a host's readings, and its cards from the capacity, until it reports again."""
        retire_cards(self._redis, host)
        self._redis.call("UNLINK", self._keys.readings(host), self._keys.publisher(host))
        self._redis.call("ZREM", self._keys.hosts, host)

    def hosts(self) -> list[str]:
        """The names of the hosts whose exporter has written in the last week."""
        return list(self._redis.call("ZRANGE", self._keys.hosts, 0, -1))

    def latest_hosts(self, count: int) -> list[str]:
        """The names of the hosts that wrote last. In a large pool that is a changing sample."""
        return list(self._redis.call("ZRANGE", self._keys.hosts, -count, -1))

    def live_hosts(self, seconds: float) -> list[str]:
        """The names of the hosts whose exporter has written in the last `seconds`."""
        since_ms = round((self._redis.now() - seconds) * 1000)
        return list(self._redis.call("ZRANGEBYSCORE", self._keys.hosts, since_ms, "+inf"))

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

    def measured(self, ids: Sequence[str]) -> dict[str, Activity]:
        """For each of these leases, its entry or else an empty one."""
        texts = self._redis.call("HMGET", self._keys.activity, *ids) if ids else ()
        entries = (records.from_text(Activity, text) or Activity() for text in texts)
        return dict(zip(ids, entries, strict=True))

    def endings(self, host: str, after: str) -> Iterator[tuple[str, Claim]]:
        """The host's ended leases after a position in its stream, each with its own position."""
        entries = self._redis.call("XRANGE", self._keys.endings(host), f"({after}", "+")
        for position, fields in entries:
            try:
                entry = parse_entry(position, fields)
            except (ValueError, KeyError):  # junk
                continue
            if isinstance(entry, LeaseRecord):
                yield position, replace(entry.claim, ended_at=entry.end)


def own_name(shown: str) -> str:
    """The name that a machine has for itself, from the one that it is published under."""
    return re.sub(rf"{NAMESAKE}[0-9a-f]{{8}}$", "", shown)
