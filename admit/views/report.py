"""What `admit report` shows. The field names are the JSON keys."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from admit.errors import BadRequest
from admit.machine.machine import Machine
from admit.model.claim import ENDINGS
from admit.model.history import AuditEvent, LeaseRecord
from admit.model.readings import Activity
from admit.model.usage import UNKNOWN, Usage
from admit.store.history import history_begins, migrate, read_activities, read_history
from admit.util.parsing import named, one_of
from admit.views.period import Period

RUNNING = "running"
GROUPINGS = "user", "project", "host", "name"


@dataclass(frozen=True)
class Row:
    key: str
    """The user, project, host or name. For several of those, all with commas between."""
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
    keys: dict[str, str]
    """The parts of `key`, by what each is. Empty for the total."""
    gpu_utilization_ratio: float | None
    """The mean, over the leased hours of the leases that have one."""


class LeaseRow(NamedTuple):
    """One lease. Its hours, wait and ending are those within the period.

    It is a tuple, since there can be half a million.
    """

    id: str
    user: str
    project: str
    name: str
    host: str
    kind: str
    gpus: float
    """How many it counts as."""
    started_at: float
    ended_at: float | None
    """None if it still ran at the period's end."""
    ending: str
    wait_seconds: float | None
    """None if it started before the period."""
    leased_gpu_hours: float
    measured_gpu_hours: float
    active_gpu_hours: float | None
    preemptible: bool
    job: str | None
    sweep: str | None
    usage: Usage
    """That of the whole lease."""


@dataclass(frozen=True)
class Report:
    since: float
    until: float
    by: str
    rows: list[Row]
    total: Row
    events: list[AuditEvent]
    history_begins: float | None
    """No lease that ended before this is known. None while the history is empty."""
    leases: list[LeaseRow]
    """In the order of their starts."""

    @property
    def lacks_its_start(self) -> bool:
        """Whether the history begins too late to cover the whole period."""
        return self.history_begins is not None and self.history_begins > self.since


def parse_groupings(typed: Sequence[str]) -> tuple[str, ...]:
    """What a row is, from lists like `project,user`."""
    words = ",".join(typed).replace(",", " ").split()
    if not words:
        raise BadRequest("--by: the list is empty", f"use some of {', '.join(GROUPINGS)}")
    return tuple(dict.fromkeys(named("--by", one_of(*GROUPINGS), word) for word in words))


def make_report(machine: Machine, period: Period, by: Sequence[str], now: float) -> Report:
    """Hosts' clocks differ, so `period`, `now` and all the report's times are on Redis's."""
    connection = machine.connection
    migrate(connection)  # which also gives running leases their projects
    machine.leases.record_expiries()
    # The running are read first, so that one which ends meanwhile is seen twice, not missed.
    activities = read_activities(connection)
    claims = (entry.claim for entry in machine.registry.everything())
    running = [
        LeaseRecord(claim, now - claim.redis_ahead, activities.get(claim.id, Activity()))
        for claim in claims
        if claim.holds_lease
    ]
    found = {record.claim.id: _lease_row(record, period) for record in running}
    still_running, events = set(found), []
    # It reads on past the period's end, since a lease is in the history from its own end.
    for entry in read_history(connection, period.since):
        if isinstance(entry, AuditEvent):
            events += [entry] * (period.since <= entry.time < period.until)
        elif entry.claim.ended != "expired" or entry.claim.id not in still_running:
            found[entry.claim.id] = _lease_row(entry, period)
    leases = sorted(filter(None, found.values()), key=lambda lease: lease.started_at)
    rows, total = _rows(leases, by), _row("total", {}, leases)
    until, begins = min(period.until, now), history_begins(connection)
    return Report(period.since, until, ",".join(by), rows, total, events, begins, leases)


def _lease_row(record: LeaseRecord, period: Period) -> LeaseRow | None:
    """The part of a lease that lies in the period. None for a nested one: its parent counts."""
    claim = record.claim
    if claim.parent or claim.started_at is None:
        return None
    start = claim.started_at + claim.redis_ahead
    end = max(record.end + claim.redis_ahead, start)
    if end < period.since or start >= period.until:
        return None
    whole = (end - start) * claim.weight
    leased = (min(end, period.until) - max(start, period.since)) * claim.weight
    active, measured = record.activity.active_gpu_seconds, record.activity.measured_gpu_seconds
    if measured is None:
        measured = 0 if active is None else whole
    measured, part = min(measured, whole), leased / whole if whole else 0
    ending = claim.ended if end < period.until else None
    return LeaseRow(
        claim.id,
        claim.user,
        claim.request.project,
        claim.name,
        claim.host,
        claim.kind,
        claim.weight,
        started_at=start,
        ended_at=end if ending else None,
        ending=ending or RUNNING,
        wait_seconds=max(claim.started_at - claim.since, 0) if start >= period.since else None,
        leased_gpu_hours=leased / 3600,
        measured_gpu_hours=measured * part / 3600,
        active_gpu_hours=min(active or 0, measured) * part / 3600 if measured else None,
        preemptible=claim.request.preemptible,
        job=claim.job,
        sweep=claim.sweep,
        usage=claim.usage or UNKNOWN,
    )


def _rows(leases: Sequence[LeaseRow], by: Sequence[str]) -> list[Row]:
    """The most hours first. With several keys, the rows that share the first stay together."""
    spelling = _usual_spellings(lease.project for lease in leases)
    groups = defaultdict(list)
    for lease in leases:
        values = (spelling[lease.project] if k == "project" else getattr(lease, k) for k in by)
        groups[tuple(values)].append(lease)
    rows = [
        _row(",".join(values), dict(zip(by, values, strict=True)), group)
        for values, group in groups.items()
    ]
    hours: defaultdict[str, float] = defaultdict(float)
    for row in rows:
        hours[row.keys[by[0]]] += row.leased_gpu_hours
    rows.sort(key=lambda row: (-row.leased_gpu_hours, row.key))
    return sorted(rows, key=lambda row: (-hours[row.keys[by[0]]], row.keys[by[0]]))


def _usual_spellings(projects: Iterable[str]) -> dict[str, str]:
    """For each name, the most used of those that differ from it only in letter case."""
    usual: dict[str, str] = {}
    return {
        name: usual.setdefault(name.casefold(), name) for name, _ in Counter(projects).most_common()
    }


def _row(key: str, keys: dict[str, str], leases: Sequence[LeaseRow]) -> Row:
    waits = [lease.wait_seconds for lease in leases if lease.wait_seconds is not None]
    measured = sum((lease.measured_gpu_hours for lease in leases), 0.0)
    return Row(
        key,
        leases=len(leases),
        leased_gpu_hours=sum((lease.leased_gpu_hours for lease in leases), 0.0),
        measured_gpu_hours=measured,
        active_gpu_hours=sum(x.active_gpu_hours or 0.0 for x in leases) if measured else None,
        median_wait_seconds=statistics.median(waits) if waits else None,
        max_wait_seconds=max(waits, default=None),
        endings=dict.fromkeys((RUNNING, *ENDINGS), 0) | Counter(lease.ending for lease in leases),
        preemptible_gpu_hours=sum((x.leased_gpu_hours for x in leases if x.preemptible), 0.0),
        keys=keys,
        gpu_utilization_ratio=_mean_utilization(leases),
    )


def _mean_utilization(leases: Iterable[LeaseRow]) -> float | None:
    hours = busy_hours = 0.0
    for lease in leases:
        if (ratio := lease.usage.gpu_utilization_ratio) is not None:
            hours += lease.leased_gpu_hours
            busy_hours += lease.leased_gpu_hours * ratio
    return busy_hours / hours if hours else None
