"""Reading the pool's history: the leases that have ended, and what people did."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from admit import records
from admit.claim import Claim
from admit.store.connection import Connection

_PAGE = 1000


@dataclass(frozen=True)
class Measured:
    """A lease's entry in the `activity` hash, which its release copies into the history."""

    active_gpu_seconds: float | None = None
    measured_gpu_seconds: float | None = None
    """The GPU-seconds, since it began, for which work or its absence could be told."""
    last_active: float | None = None
    last_active_by_device: tuple[float, ...] = ()
    """In the order of the claim's devices. A restarted exporter goes on from these."""
    measured_until: float | None = None


@dataclass(frozen=True)
class Lived:
    """A lease from its start to its end or, if it still runs, to now."""

    claim: Claim
    end: float
    """On the same clock as the claim's own times."""
    activity: Measured


@dataclass(frozen=True)
class Act:
    time: float
    user: str
    action: str
    detail: str


def read_history(connection: Connection, since: float) -> Iterator[Lived | Act]:
    """Oldest first. A lease that expired and then came back is there twice."""
    start = str(max(math.floor(since * 1000), 0))
    while page := connection.call("XRANGE", connection.keys.history, start, "+", "COUNT", _PAGE):
        for entry_id, fields in page:
            with contextlib.suppress(ValueError, KeyError):  # junk, or a kind from a later release
                yield parse_entry(entry_id, fields)
        start = f"({page[-1][0]}"


def read_activities(connection: Connection) -> dict[str, Measured]:
    """By id, for the leases that still run."""
    found = connection.call("HGETALL", connection.keys.activity)
    return {claim_id: _activity(text) for claim_id, text in found.items()}


def parse_entry(entry_id: str, fields: Mapping[str, str]) -> Lived | Act:
    """Raises ValueError or KeyError for one that it can't read."""
    recorded_at = int(entry_id.partition("-")[0]) / 1000
    if "act" in fields:
        return records.from_record(Act, records.loads(fields["act"]) | {"time": recorded_at})
    claim = Claim.from_record(records.loads(fields["lease"]))
    end = claim.ended_at
    if end is None:
        # Its holder went between its last renewal and the next one, and before this was recorded.
        last_renewal = float(fields["deadline"]) / 1000 - claim.ttl
        end = min(last_renewal + claim.ttl / 3, recorded_at) - claim.redis_ahead
    return Lived(claim, end, _activity(fields.get("activity", "")))


def _activity(text: str) -> Measured:
    return records.from_text(Measured, text) or Measured()
