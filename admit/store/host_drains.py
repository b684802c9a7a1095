"""Finding a machine's drains in Redis, where they are filed under a host name.

A name is no identity: two machines can have the same, and one can change its own. So a drain lists
the cards of its machine, and each card has a note of the names under which its drains are filed.
"""

import contextlib
import json
from collections.abc import Iterable, Sequence

from admit.model.claim import Claim
from admit.store.connection import Connection
from admit.store.leases import parse_claims
from admit.util import records


class HostDrains:
    """One machine's drains in Redis, under whatever host names they were filed."""

    def __init__(self, connection: Connection, host: str) -> None:
        self._redis, self._keys, self._host = connection, connection.keys, host
        self._filed: dict[str, str] | None = None
        """The host name by drain id, as noted for this machine's cards."""

    def among(self, under_this_name: Iterable[Claim], gpus: Sequence[str]) -> list[Claim]:
        """This machine's drains, given those filed under its present name.

        Drains of another machine with that name are left out, and those from before a rename are
        added.
        """
        if self._filed is None and gpus:
            self._filed = _parse_notes(self._redis.call("HMGET", self._keys.drained_gpus, *gpus))
        filed = self._filed or {}
        found = [drain for drain in under_this_name if is_for(drain, gpus)]
        for host in set(filed.values()) - {self._host}:
            earlier = parse_claims(self._redis.call("HVALS", self._keys.drains(host)))
            found += [drain for drain in earlier if drain.id in filed]
        return found

    def note(self, drains: Iterable[Claim], gpus: Sequence[str]) -> None:
        """Record that these are the machine's drains now."""
        filed = {drain.id: drain.host for drain in drains}
        if not gpus or filed == self._filed:
            return
        if filed:
            pairs = (word for gpu in gpus for word in (gpu, json.dumps(filed)))
            self._redis.call("HSET", self._keys.drained_gpus, *pairs)
        else:
            self._redis.call("HDEL", self._keys.drained_gpus, *gpus)
        self._filed = filed


def drained_gpus(connection: Connection) -> set[str]:
    """The cards of every machine that has noted a drain."""
    return set(connection.call("HGETALL", connection.keys.drained_gpus))


def drained_hosts(connection: Connection) -> set[str]:
    """The names under which those machines' drains are filed."""
    return set(_parse_notes(connection.call("HVALS", connection.keys.drained_gpus)).values())


def drop_stale_notes(connection: Connection) -> None:
    """Remove the notes whose drains have all ended. A host does that itself, unless it has gone."""
    keys = connection.keys
    for gpu, note in connection.call("HGETALL", keys.drained_gpus).items():
        filed = _parse_notes([note]).items()
        if not any(connection.call("HGET", keys.drains(host), drain) for drain, host in filed):
            connection.call("HDEL", keys.drained_gpus, gpu)


def is_for(drain: Claim, gpus: Sequence[str]) -> bool:
    """Whether a drain may be for the machine with these cards. True where that is unknown."""
    return not (drain.hardware.gpus and gpus) or not set(drain.hardware.gpus).isdisjoint(gpus)


def _parse_notes(notes: Iterable[str | None]) -> dict[str, str]:
    filed: dict[str, str] = {}
    for note in set(filter(None, notes)):
        with contextlib.suppress(ValueError):
            filed |= {key: str(host) for key, host in records.loads(note).items()}
    return filed
