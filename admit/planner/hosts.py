"""A job that is offered to several hosts: which get it, which keeps for it, and which takes it."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from admit.model.claim import Claim
from admit.planner.holdings import FREE
from admit.planner.plan import Plan

_HOUR = 3600.0
SECONDS_BEFORE_PREEMPTING = 3.0
"""Time for a host that has free devices to take a job on offer, so that nothing need be ended."""
HEAD_START_PER_DEVICE = 0.2
_MOST_DEVICES_COUNTED = 7
"""So that the longest delay is within the time that other waiters allow for a grant."""


class Running(NamedTuple):
    """A lease on a host, as a submitter sees it from afar."""

    devices: int
    started_at: float
    ends_by: float | None


def prospect(
    fewest: int, free: int, kept: int, running: Sequence[Running], queued: int, now: float
) -> tuple[float, int]:
    """How long a job may wait on a host, in no unit: a sort key, with the fullest first on a tie.

    It grows with the queue, with the part of the jobs that must end, and with how long those may
    last. A job is guessed to last as long again as it has, which is rough, so that counts least.
    """
    if free >= fewest:
        return 0.0, free
    missing = max(fewest - free - kept, 1)
    if sum(job.devices for job in running) < missing:
        return math.inf, 0
    seconds = sorted(
        max(min((job.ends_by or math.inf) - now, now - job.started_at + _HOUR), 0.0)
        for job in running
        for _ in range(job.devices)
    )[missing - 1]
    turns = 0.0  # the more jobs there are, the sooner one of them ends
    for ended, job in enumerate(sorted(running, key=lambda job: -job.devices)):
        turns += 1 / (len(running) - ended) if missing > 0 else 0
        missing -= job.devices
    return (queued + 1) * turns * math.sqrt(seconds + _HOUR / 6), 0


def obstacles(claim: Claim, holders: Iterable[Claim], winning_bid: int | None = None) -> int:
    """A host's bid to keep devices for a waiter: the jobs in its way, twice any with no limit.

    Behind one large job no card stands empty. Behind many small ones, all wait for the longest.
    While all have limits, a winning bid does not rise: backfill must not move the keeping away.
    `holders` may include the bookings that the waiter would run into.
    """
    candidates = set(claim.wait.candidates)
    staying = (c for c in holders if not c.ancestors and not c.request.preemptible)
    rivals = (
        c for c in staying if (c.holds_lease or c.is_booking) and any(map(c.covers, candidates))
    )
    counts = [1 if rival.ends_by and not rival.is_booking else 2 for rival in rivals]
    return sum(counts) if winning_bid is None or 2 in counts else min(sum(counts), winning_bid)


def keeping_host(user: str, bids: Mapping[str, int]) -> str | None:
    """The host with the lowest bid. Among equals a hash decides, which spreads users out."""

    def merit(host: str) -> tuple[int, int, str]:
        # The multiplication mixes the bits. A CRC alone would rank hosts alike for every user.
        mixed = zlib.crc32(f"{user} {host}".encode(errors="replace")) * 2654435761 % 2**32
        return bids[host], mixed, host

    return min(bids, key=merit, default=None)


def not_before(claim: Claim, found: Plan) -> float:
    """When a waiter may take the devices that a plan grants it.

    For a new job on offer, that is later for each device that would be left over. So the fullest
    host that has room takes it, and empty hosts stay whole for large jobs.
    """
    if not claim.wait.is_offered:
        return 0.0
    free = sum(
        found.states[uuid].name == FREE for uuid in claim.wait.candidates if uuid in found.states
    )
    left_over = min(free - len(found.grants[claim.id]), _MOST_DEVICES_COUNTED)
    return claim.since + HEAD_START_PER_DEVICE * left_over
