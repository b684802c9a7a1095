"""A job that is offered to several hosts: which keeps devices for it, and which takes it first."""

import zlib
from collections.abc import Iterable, Mapping

from admit.model.claim import Claim
from admit.planner.holdings import FREE
from admit.planner.plan import Plan

HEAD_START_PER_DEVICE = 0.2
_MOST_DEVICES_COUNTED = 7
"""So that the longest delay is within the time that other waiters allow for a grant."""


def obstacles(claim: Claim, holders: Iterable[Claim], winning_bid: int | None = None) -> int:
    """A host's bid to keep devices for a waiter: the jobs in its way, twice any with no limit.

    Behind one large job no card stands empty. Behind many small ones, all wait for the longest.
    While all have limits, a winning bid does not rise: backfill must not move the keeping away.
    """
    candidates = set(claim.candidates)
    rivals = (c for c in holders if c.holds_lease and c.is_charged and candidates & {*c.devices})
    counts = [1 if rival.ends_by else 2 for rival in rivals]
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
    if not claim.is_offered:
        return 0.0
    free = sum(found.states[uuid].name == FREE for uuid in claim.candidates if uuid in found.states)
    left_over = min(free - len(found.grants[claim.id]), _MOST_DEVICES_COUNTED)
    return claim.since + HEAD_START_PER_DEVICE * left_over
