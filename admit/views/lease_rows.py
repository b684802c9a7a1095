"""A lease as a report has it: cut to the period, or to each of its months."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from admit.model.history import LeaseRecord
from admit.model.usage import UNKNOWN, Usage
from admit.util import spans
from admit.util.spans import Span
from admit.views.period import Period

RUNNING = "running"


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

    def gpu_hours_within(self, others: Sequence[Span]) -> float:
        """`others` must be within the period, and must not overlap."""
        end = math.inf if self.ended_at is None else self.ended_at
        return spans.seconds_within((self.started_at, end), others) * self.gpus / 3600


def lease_row(record: LeaseRecord, period: Period) -> LeaseRow | None:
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


def parts_by_month(lease: LeaseRow, months: dict[str, Span]) -> Iterator[tuple[str, LeaseRow]]:
    """A lease as the report of each month alone would have it.

    Its last month takes what the others leave, so the parts add up though leases end meanwhile.
    """
    last, hours_left = next(reversed(months)), lease.leased_gpu_hours
    for month, (since, until) in months.items():
        if lease.started_at >= until and month != last:
            continue
        is_its_last = month == last or (lease.ended_at is not None and lease.ended_at < until)
        if is_its_last and lease.started_at >= since:
            yield month, lease
            return
        leased = hours_left if is_its_last else lease.gpu_hours_within([(since, until)])
        part = leased / lease.leased_gpu_hours if lease.leased_gpu_hours else 0
        cut = lease._replace(
            ended_at=lease.ended_at if is_its_last else None,
            ending=lease.ending if is_its_last else RUNNING,
            wait_seconds=lease.wait_seconds if lease.started_at >= since else None,
            leased_gpu_hours=leased,
            measured_gpu_hours=lease.measured_gpu_hours * part,
            active_gpu_hours=lease.active_gpu_hours and lease.active_gpu_hours * part,
        )
        yield month, cut
        if is_its_last:
            return
        hours_left = max(hours_left - leased, 0.0)
