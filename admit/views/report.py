"""What `admit report` shows. The field names are the JSON keys."""

import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from admit.errors import BadRequest
from admit.machine.machine import Machine
from admit.model.claim import ENDINGS
from admit.model.history import AuditEvent, LeaseRecord
from admit.model.readings import Activity
from admit.store.cards import read_stays
from admit.store.connection import Connection
from admit.store.history import history_begins, migrate, read_activities, read_gaps, read_history
from admit.util import spans
from admit.util.parsing import named, one_of
from admit.util.spans import Span
from admit.views.capacity import Capacity, Leased, needs_earlier_leases
from admit.views.fleet import bring_pool_up_to_date
from admit.views.groups import group_of, owning_groups
from admit.views.lease_rows import RUNNING, LeaseRow, lease_row, parts_by_month
from admit.views.period import Period, months_of

MONTH, GROUP = "month", "group"
GROUPINGS = "user", GROUP, "project", "host", "name", MONTH


@dataclass(frozen=True)
class Row:
    key: str
    """Its value for `--by`. For several keys, all with commas between."""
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
    active_ratio: float | None
    """The active hours as a part of the measured."""
    capacity_gpu_hours: float | None
    """The pool's, in the row's month and on its host if it has those. None if not known."""
    capacity_used_ratio: float | None
    """The part of that which the row's leases held."""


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
    history_gaps: list[Span]
    """The parts of the period, after `history_begins`, whose history has been lost."""
    uncounted_hosts: list[str]
    """Those whose number of cards is unknown for some of the period, and so is the capacity."""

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
    bring_pool_up_to_date(machine)
    machine.leases.record_expiries()
    # The running are read first, so that one which ends meanwhile is seen twice, not missed.
    activities = read_activities(connection)
    claims = (entry.claim for entry in machine.registry.everything())
    running = [
        LeaseRecord(claim, now - claim.redis_ahead, activities.get(claim.id, Activity()))
        for claim in claims
        if claim.holds_lease
    ]
    found = {record.claim.id: lease_row(record, period) for record in running}
    has_not_expired, events, leased = set(found), [], Leased()
    booked = {record.claim.id for record in running if record.claim.is_booking}
    for record in running:
        leased.add(record)
    # It reads on past the period's end, since a lease is in the history from its own end.
    for entry in read_history(connection, period.since):
        if isinstance(entry, AuditEvent):
            events += [entry] * (period.since <= entry.time < period.until)
        elif entry.claim.id in booked and entry.claim.ended == "time_limit":
            continue  # its time ran out in Redis before word of its extension came
        elif entry.claim.ended != "expired" or entry.claim.id not in has_not_expired:
            found[entry.claim.id] = lease_row(entry, period)
            leased.add(entry)
            if entry.claim.ended != "expired":  # a Redis that its host had left may say otherwise
                has_not_expired.add(entry.claim.id)
    leases = sorted(filter(None, found.values()), key=lambda lease: lease.started_at)
    span, gaps = (period.since, min(period.until, now)), read_gaps(connection)
    capacity = _read_capacity(connection, leased, gaps, period.since)
    owning = owning_groups(machine.registry.policy())
    group = functools.cache(lambda user: group_of(user, owning))
    return Report(
        *span,
        by=",".join(by),
        rows=_in_order(_rows(leases, by, span, capacity, group), by),
        total=_row({}, leases, span, capacity),
        events=events,
        history_begins=history_begins(connection),
        leases=leases,
        history_gaps=spans.common(gaps[1:], [span]),
        uncounted_hosts=capacity.uncounted_hosts(span),
    )


def _read_capacity(
    connection: Connection, leased: Leased, gaps: Sequence[Span], since: float
) -> Capacity:
    """`leased` has the leases that ended from `since` on, and gets the others if they matter."""
    stays = read_stays(connection)
    if needs_earlier_leases(stays, leased, since):
        for entry in read_history(connection, 0, until=since):
            if isinstance(entry, LeaseRecord):
                leased.add(entry)
    return Capacity(stays, leased, gaps)


def _rows(
    leases: Sequence[LeaseRow],
    by: Sequence[str],
    span: Span,
    capacity: Capacity,
    group: Callable[[str], str],
) -> list[Row]:
    spelling = _usual_spellings(lease.project for lease in leases)
    months = months_of(span) if MONTH in by else {}
    parts: defaultdict[tuple[str, ...], list[LeaseRow]] = defaultdict(list)
    if tuple(by) == (MONTH,):  # a month in which nothing ran has a row too
        parts |= {(month,): [] for month, when in months.items() if capacity.gpu_hours(when)}
    for lease in leases:
        for month, part in parts_by_month(lease, months) if months else [("", lease)]:
            derived = {"project": spelling[lease.project], MONTH: month}
            if GROUP in by:
                derived[GROUP] = group(lease.user)
            parts[tuple(derived[k] if k in derived else getattr(lease, k) for k in by)].append(part)
    rows = []
    for values, own in parts.items():
        keys = dict(zip(by, values, strict=True))
        rows.append(_row(keys, own, months.get(keys.get(MONTH, ""), span), capacity))
    return rows


def _in_order(rows: Sequence[Row], by: Sequence[str]) -> list[Row]:
    """Months in their order, and else the most hours first.

    The rows that share the first key stay together, and so do those that share all before a month.
    """
    hours: defaultdict[tuple[str, ...], float] = defaultdict(float)
    lengths = {1, len(by), *((by.index(MONTH), by.index(MONTH) + 1) if MONTH in by else ())} - {0}

    def beginnings(row: Row) -> list[tuple[str, ...]]:
        return [tuple(row.keys.values())[:length] for length in sorted(lengths)]

    for row in rows:
        for values in beginnings(row):
            hours[values] += row.leased_gpu_hours
    return sorted(
        rows,
        key=lambda row: [(-hours[v] * (by[len(v) - 1] != MONTH), v) for v in beginnings(row)],
    )


def _usual_spellings(projects: Iterable[str]) -> dict[str, str]:
    """For each name, the most used of those that differ from it only in letter case."""
    usual: dict[str, str] = {}
    return {
        name: usual.setdefault(name.casefold(), name) for name, _ in Counter(projects).most_common()
    }


def _row(keys: dict[str, str], leases: Sequence[LeaseRow], span: Span, capacity: Capacity) -> Row:
    waits = [lease.wait_seconds for lease in leases if lease.wait_seconds is not None]
    measured = sum((lease.measured_gpu_hours for lease in leases), 0.0)
    active = sum(lease.active_gpu_hours or 0.0 for lease in leases)
    had, known = capacity.gpu_hours(span, keys.get("host")), capacity.known_parts(span)
    held = (lease.gpu_hours_within(known) for lease in leases)
    return Row(
        ",".join(keys.values()) if keys else "total",
        leases=len(leases),
        leased_gpu_hours=sum((lease.leased_gpu_hours for lease in leases), 0.0),
        measured_gpu_hours=measured,
        active_gpu_hours=active if measured else None,
        median_wait_seconds=statistics.median(waits) if waits else None,
        max_wait_seconds=max(waits, default=None),
        endings=dict.fromkeys((RUNNING, *ENDINGS), 0) | Counter(lease.ending for lease in leases),
        preemptible_gpu_hours=sum((x.leased_gpu_hours for x in leases if x.preemptible), 0.0),
        keys=keys,
        gpu_utilization_ratio=_mean_utilization(leases),
        active_ratio=active / measured if measured else None,
        capacity_gpu_hours=had,
        capacity_used_ratio=sum(held) / had if had else None,
    )


def _mean_utilization(leases: Iterable[LeaseRow]) -> float | None:
    hours = busy_hours = 0.0
    for lease in leases:
        if (ratio := lease.usage.gpu_utilization_ratio) is not None:
            hours += lease.leased_gpu_hours
            busy_hours += lease.leased_gpu_hours * ratio
    return busy_hours / hours if hours else None
