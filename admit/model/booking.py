"""Bookings: reservations and drains with a `begins_at`. Each is kept on its host and in Redis.

Either copy may be changed while the other is out of reach, so a booking has versions, and both
sides keep the latest. `lua/calendar_put.lua` orders them in the same way.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from admit.model.claim import Claim

MAX_BOOKINGS = 1000
"""The most that one host's calendar may have, of those that have not ended."""


def is_later(version: Claim, other: Claim | None) -> bool:
    """An ending is final, and an extension only ever moves `until` later."""
    if other is None:
        return True
    return not other.ended and bool(version.ended or (version.until or 0) > (other.until or 0))


def latest_of(versions: Iterable[Claim]) -> list[Claim]:
    """The latest version of each, the soonest first."""
    latest: dict[str, Claim] = {}
    for claim in versions:
        if is_later(claim, latest.get(claim.id)):
            latest[claim.id] = claim
    return sorted(latest.values(), key=lambda claim: (claim.since, claim.id))


def is_well_formed(claim: Claim) -> bool:
    """Whether a record that anyone may have written can stand in a calendar."""
    if claim.until is None or claim.waiting or claim.ancestors:
        return False
    return claim.is_drain or (claim.is_reservation and claim.is_booking)


def is_live(claim: Claim, now: float) -> bool:
    """Whether it holds, or will."""
    return not claim.ended and now < (claim.until or 0)


def overlaps(claim: Claim, begins_at: float, until: float) -> bool:
    return (claim.begins_at or 0) < until and begins_at < (claim.until or 0)


def ended(claim: Claim, ending: str, now: float) -> Claim:
    """Its last version. One that ends before its beginning has never started."""
    has_begun = (claim.begins_at or 0) <= now
    started_at = claim.started_at if has_begun else None
    return replace(claim, ended=ending, ended_at=now, started_at=started_at)


def for_machine(bookings: Iterable[Claim], host: str, gpus: Sequence[str]) -> list[Claim]:
    """Those for these cards or, where either side knows no cards, for this host name."""

    def is_for_it(booking: Claim) -> bool:
        if booking.hardware.gpus and gpus:
            return not set(booking.hardware.gpus).isdisjoint(gpus)
        return booking.host == host

    return list(filter(is_for_it, bookings))
