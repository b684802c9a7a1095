"""A waiter's reason in full: what is in its way, who is ahead of it, and why they are."""

import itertools
from collections.abc import Callable

from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.planner import queue
from admit.planner.plan import Plan
from admit.util.units import format_duration

_MOST_NAMED = 3
IN_THE_QUEUE = " in the queue"
"""What follows `2 ahead`. A reason can be cut short there."""


def rivals_ahead(found: Plan, claim: Claim) -> list[Claim]:
    """The waiters before this one that still wait for some device that it could use."""
    earlier = itertools.takewhile(lambda other: other.id != claim.id, found.queue)
    waiting = (c for c in earlier if not c.wait.unresponsive and c.id not in found.grants)
    candidates = set(claim.wait.candidates)
    beside = (other for other in waiting if other.parent == claim.parent)
    return [other for other in beside if not candidates.isdisjoint(other.wait.candidates)]


def with_advice(reason: str, claim: Claim, gone_by: float | None, now: float) -> str:
    """The reason, and the longest limit with which the waiter would start now, before a booking.

    The figure is rounded down so that it still holds once it has been typed.
    """
    seconds = (gone_by or 0.0) - now - (0 if claim.is_reservation else claim.request.kill_after)
    unit = 3600 if seconds > 86400 else 60 if seconds > 600 else 1
    if (limit := (seconds - min(seconds / 10, 60) - 1) // unit * unit) < 1:
        return reason
    option = "--for" if claim.is_reservation else "--time-limit"
    return f"{reason}; with {option} {format_duration(limit)} it would start now"


def explain(
    found: Plan, claim: Claim, policy: Policy, now: float, show_moment: Callable[[float], str] = str
) -> str:
    """It gives no figure that changes by itself, since a waiter says each new reason aloud."""
    reason = found.reasons[claim.id]
    if booked_from := found.booked_from.get(claim.id):
        reason += f"; the booking begins at {show_moment(booked_from)}"
    if claim.id in found.grants or not (ahead := rivals_ahead(found, claim)):
        return reason
    first_of_each = {other.user: other for other in reversed(ahead)}
    users = list(dict.fromkeys(other.user for other in ahead))
    causes = {u: queue.why_ahead(first_of_each[u], claim, policy, now) for u in users[:_MOST_NAMED]}
    reason += f"; {len(ahead)} ahead{IN_THE_QUEUE}"
    if causes == {claim.user: "came first"}:
        return reason
    more = f" and {len(users) - _MOST_NAMED} more" * (len(users) > _MOST_NAMED)
    return f"{reason}: {', '.join(f'{user} ({why})' for user, why in causes.items())}{more}"
