"""The queue as people count it: a job that waits on several hosts is one job.

The page's `queue.js` does the same.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from admit.util.host_names import natural_order
from admit.views.schema import WaiterStatus


class QueueRow(NamedTuple):
    """One request, with each host on which it waits."""

    waiter: WaiterStatus
    """Its waiters as one. It has no `reason` if the hosts give different ones."""
    hosts: list[str]
    is_exact: bool
    """False if the hosts have different jobs behind it, some of which may be in other rows too."""


def queue_rows(queue: Iterable[WaiterStatus]) -> list[QueueRow]:
    copies: dict[tuple[str, str], list[WaiterStatus]] = {}
    for waiter in queue:
        copies.setdefault((waiter.user, waiter.job or waiter.id), []).append(waiter)
    return list(map(_row, copies.values()))


def _row(copies: Sequence[WaiterStatus]) -> QueueRow:
    waiter, counts = copies[0], {copy.count for copy in copies}
    if len(copies) > 1:
        waiter = replace(
            waiter,
            count=max(counts),
            since=min(copy.since for copy in copies),
            start_by=min((copy.start_by for copy in copies if copy.start_by), default=None),
            reason=waiter.reason if all(copy.reason == waiter.reason for copy in copies) else None,
        )
    hosts = sorted({copy.host for copy in copies}, key=natural_order)
    return QueueRow(waiter, hosts, len(counts) == 1)
