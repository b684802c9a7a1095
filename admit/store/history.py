"""Reading the pool's history: the leases that have ended, and what people did."""

import contextlib
import math
import sys
from collections.abc import Iterator, Mapping

from admit.model.claim import Claim
from admit.model.history import AuditEvent, LeaseRecord
from admit.model.readings import Activity
from admit.store.connection import Connection
from admit.util import records

_PAGE = 1000


def read_history(connection: Connection, since: float) -> Iterator[LeaseRecord | AuditEvent]:
    """Oldest first. A lease that expired and then came back is there twice.

    Call `migrate` first.
    """
    start = str(max(math.floor(since * 1000), 0))
    while page := connection.call("XRANGE", connection.keys.history, start, "+", "COUNT", _PAGE):
        for entry_id, fields in page:
            with contextlib.suppress(ValueError, KeyError):  # junk, or a later release's kind
                yield parse_entry(entry_id, fields)
        start = f"({page[-1][0]}"


def history_begins(connection: Connection) -> float | None:
    """When the oldest entry that is still kept was made. None if there is none."""
    migrate(connection, most_steps=1)  # the oldest entries move first
    first = connection.call("XRANGE", connection.keys.history, "-", "+", "COUNT", 1)
    return _time_of(first[0][0]) if first else None


def migrate(connection: Connection, most_steps: int = sys.maxsize) -> None:
    """Take in the history that releases before 0.3 stored. Each step holds Redis up briefly."""
    for _ in range(most_steps):
        if not connection.run("migrate", [connection.keys.history, connection.keys.policy]):
            return


def read_activities(connection: Connection) -> dict[str, Activity]:
    """By id, for the leases that still run."""
    found = connection.call("HGETALL", connection.keys.activity)
    return {claim_id: _activity(text) for claim_id, text in found.items()}


def parse_entry(entry_id: str, fields: Mapping[str, str]) -> LeaseRecord | AuditEvent:
    """Raises ValueError or KeyError for one that it can't read."""
    recorded_at = _time_of(entry_id)
    if "act" in fields:
        return records.from_record(AuditEvent, records.loads(fields["act"]) | {"time": recorded_at})
    claim = Claim.from_record(records.loads(fields["lease"]))
    end = claim.ended_at
    if end is None:
        # Its holder went between its last renewal and the next one, and before this was recorded.
        last_renewal = float(fields["deadline"]) / 1000 - claim.ttl
        end = min(last_renewal + claim.ttl / 3, recorded_at) - claim.redis_ahead
    return LeaseRecord(claim, end, _activity(fields.get("activity", "")))


def _time_of(entry_id: str) -> float:
    return int(entry_id.partition("-")[0]) / 1000


def _activity(text: str) -> Activity:
    return records.from_text(Activity, text) or Activity()
