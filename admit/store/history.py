"""Reading the pool's history: the leases that have ended, and what people did.

A stream takes entries only at its end. So each restore puts the entries that the pool lacks in a
stream of their own, and the history is all the streams merged.
"""

import contextlib
import heapq
import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from admit.model.claim import Claim
from admit.model.history import AuditEvent, LeaseRecord
from admit.model.readings import Activity
from admit.store.cards import read_stays
from admit.store.connection import Connection
from admit.util import records, spans
from admit.util.spans import Span

_PAGE = 1000


class HistoryKeys(NamedTuple):
    """The keys beside the history's own stream."""

    restored: str
    """Sorted set: the key of each stream that a restore has made."""
    gaps: str
    """Hash: the start in ms of each span whose entries are deleted or lost, to its end."""

    @staticmethod
    def of(connection: Connection) -> "HistoryKeys":
        return HistoryKeys(*(f"{connection.keys.history}:{part}" for part in HistoryKeys._fields))


class Entry(NamedTuple):
    """An entry as it is stored, of whatever kind."""

    milliseconds: int
    fields: Mapping[str, str]


def read_history(
    connection: Connection, since: float, until: float = math.inf
) -> Iterator[LeaseRecord | AuditEvent]:
    """Oldest first. A lease that expired and then came back is there twice.

    Call `migrate` first.
    """
    for milliseconds, fields in read_entries(connection, since):
        if milliseconds >= until * 1000:
            return
        with contextlib.suppress(ValueError, KeyError):  # junk, or a later release's kind
            yield parse_entry(str(milliseconds), fields)


def read_entries(connection: Connection, since: float) -> Iterator[Entry]:
    first, *others = (_read_stream(connection, key, since) for key in _streams(connection))
    return (entry for _, entry in merged(first, *others)) if others else first


def merged(*sources: Iterable[Entry]) -> Iterator[tuple[int, Entry]]:
    """The entries in order of time, each with the number of the first source that has it."""
    numbered = (zip(itertools.repeat(n), source) for n, source in enumerate(sources))
    in_order = heapq.merge(*numbered, key=lambda pair: pair[1].milliseconds)
    for _, at_once in itertools.groupby(in_order, lambda pair: pair[1].milliseconds):
        # One source can have the same entry twice in a millisecond, and both count.
        copies: Counter[object] = Counter()
        for number, entry in at_once:
            text = tuple(entry.fields.items())
            copies[number, text] += 1
            if copies[number, text] > copies[text]:
                copies[text] += 1
                yield number, entry


def history_begins(connection: Connection) -> float | None:
    """When the oldest entry that is still kept was made. None if there is none."""
    migrate(connection, most_steps=1)  # the oldest entries move first
    firsts = (connection.call("XRANGE", key, "-", "+", "COUNT", 1) for key in _streams(connection))
    return min((_time_of(first[0][0]) for first in firsts if first), default=None)


def read_gaps(connection: Connection) -> list[Span]:
    """The spans of which the history knows nothing, in order. The first is from 1970.

    With nothing deleted, that ends at the pool's first sign of life.
    """
    stored = connection.call("HGETALL", HistoryKeys.of(connection).gaps)
    gaps = [(float(start) / 1000, float(end) / 1000) for start, end in stored.items()]
    if "0" not in stored:
        counted = (stay.first_seen for stay in read_stays(connection))
        gaps.append((0, min([history_begins(connection) or connection.now(), *counted])))
    return spans.joined(gaps)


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


def _streams(connection: Connection) -> list[str]:
    """The live stream is last, so that in one millisecond its word on a lease is the latest."""
    restored = connection.call("ZRANGE", HistoryKeys.of(connection).restored, 0, -1)
    return [*restored, connection.keys.history]


def _read_stream(connection: Connection, key: str, since: float) -> Iterator[Entry]:
    start = str(max(math.floor(since * 1000), 0))
    while page := connection.call("XRANGE", key, start, "+", "COUNT", _PAGE):
        for entry_id, fields in page:
            yield Entry(int(entry_id.partition("-")[0]), fields)
        start = f"({page[-1][0]}"


def _time_of(entry_id: str) -> float:
    return int(entry_id.partition("-")[0]) / 1000


def _activity(text: str) -> Activity:
    return records.from_text(Activity, text) or Activity()
