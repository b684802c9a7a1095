"""What `admit report` shows. The field names are the JSON keys."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from admit.machine.machine import Machine
from admit.model.claim import ENDINGS
from admit.model.history import AuditEvent, LeaseRecord
from admit.model.readings import Activity
from admit.store.history import read_activities, read_history

RUNNING = "running"


@dataclass(frozen=True)
class Row:
    key: str
    """The user, host or name."""
    leases: int
    leased_gpu_hours: float
    measured_gpu_hours: float
    """The part of that in which an exporter could tell work from idleness."""
    active_gpu_hours: float | None
    """None if nothing was measured."""
    median_wait_seconds: float | None
    max_wait_seconds: float | None
    endings: dict[str, int]
    preemptible_gpu_hours: float
    """The part of the leased hours that was preemptible, whether or not it was preempted."""


@dataclass(frozen=True)
class Report:
    since: float
    until: float
    by: str
    rows: list[Row]
    total: Row
    events: list[AuditEvent]


class _Use(NamedTuple):
    """The little that is kept of each lease, since there can be half a million."""

    key: str
    leased: float
    measured: float
    active: float
    wait: float | None
    ending: str
    preemptible: bool


def make_report(machine: Machine, since: float, by: str) -> Report:
    machine.leases.record_expiries()
    # Hosts' clocks differ, so everything is reckoned on Redis's.
    now = machine.connection.now()
    since += now - time.time()
    # The running are read first, so that one which ends meanwhile is seen twice, not missed.
    activities = read_activities(machine.connection)
    claims = (entry.claim for entry in machine.registry.everything())
    running = [
        LeaseRecord(claim, now - claim.redis_ahead, activities.get(claim.id, Activity()))
        for claim in claims
        if claim.holds_lease
    ]
    uses = {record.claim.id: _use(record, since, by) for record in running}
    still_running, events = set(uses), []
    for entry in read_history(machine.connection, since):
        if isinstance(entry, AuditEvent):
            events.append(entry)
        elif entry.claim.ended != "expired" or entry.claim.id not in still_running:
            uses[entry.claim.id] = _use(entry, since, by)
    counted = [use for use in uses.values() if use]
    return Report(since, now, by, _rows(counted), _row("total", counted), events)


def _use(record: LeaseRecord, since: float, by: str) -> _Use | None:
    """The part of a lease that lies after `since`. None for a nested one: its parent counts."""
    claim, start = record.claim, record.claim.started_at
    since -= claim.redis_ahead
    if claim.parent or start is None or record.end < since:
        return None
    whole = max(record.end - start, 0) * claim.weight
    leased = max(record.end - max(start, since), 0) * claim.weight
    active, measured = record.activity.active_gpu_seconds, record.activity.measured_gpu_seconds
    if measured is None:
        measured = 0 if active is None else whole
    measured, part = min(measured, whole), leased / whole if whole else 0
    wait = max(start - claim.since, 0) if start >= since else None
    active = min(active or 0, measured)
    key, ending, preemptible = (
        str(getattr(claim, by)),
        claim.ended or RUNNING,
        claim.request.preemptible,
    )
    return _Use(key, leased, measured * part, active * part, wait, ending, preemptible)


def _rows(uses: Iterable[_Use]) -> list[Row]:
    groups = defaultdict(list)
    for use in uses:
        groups[use.key].append(use)
    rows = (_row(key, group) for key, group in groups.items())
    return sorted(rows, key=lambda row: (-row.leased_gpu_hours, row.key))


def _row(key: str, uses: Sequence[_Use]) -> Row:
    waits = [use.wait for use in uses if use.wait is not None]
    measured = sum(use.measured for use in uses)
    return Row(
        key,
        leases=len(uses),
        leased_gpu_hours=sum(use.leased for use in uses) / 3600,
        measured_gpu_hours=measured / 3600,
        active_gpu_hours=sum(use.active for use in uses) / 3600 if measured else None,
        median_wait_seconds=statistics.median(waits) if waits else None,
        max_wait_seconds=max(waits, default=None),
        endings=dict.fromkeys((RUNNING, *ENDINGS), 0) | Counter(use.ending for use in uses),
        preemptible_gpu_hours=sum(use.leased for use in uses if use.preemptible) / 3600,
    )
