"""When the present holders and bookings are out of a waiter's way at the latest."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from admit.model.claim import Claim
from admit.planner.calendar import Booked
from admit.planner.holdings import LEASED, Holdings, State
from admit.planner.preemption import may_end


class Estimate(NamedTuple):
    """Both times are infinite where a holder has no limit, and 0 where none is in the way."""

    ready_at: float
    """When it could start, or could by preempting. Backfill must end by then."""
    start_by: float
    """That, and the time that any victims have to end."""


def estimate(
    holdings: Holdings,
    booked: Booked,
    claim: Claim,
    states: Mapping[str, State],
    fewest: int,
    now: float,
) -> Estimate:
    """For a waiter that needs `fewest` devices, and finds them in these states."""
    unaided, preempting, longest_ending = {}, {}, 0.0
    for uuid in holdings.within_reach(states):
        rivals = holdings.rivals(claim, uuid) if states[uuid].name == LEASED else []
        ends = {rival.id: _gone_by(rival, holdings.holders[uuid], now) for rival in rivals}
        unaided[uuid] = _room_by(holdings, claim, uuid, ends)
        for rival in rivals:
            if may_end(claim, rival):
                longest_ending = max(longest_ending, rival.request.kill_after)
                ends[rival.id] = 0.0
        preempting[uuid] = _room_by(holdings, claim, uuid, ends)
    if len(unaided) < fewest:
        return Estimate(math.inf, math.inf)
    ready_at = booked.first_start(claim, preempting, fewest, now)
    if preempting == unaided:
        return Estimate(ready_at, ready_at)
    vacated_at = max(sorted(preempting.values())[fewest - 1], now) + longest_ending
    vacated = {uuid: max(moment, vacated_at) for uuid, moment in preempting.items()}
    starts = (booked.first_start(claim, room_at, fewest, now) for room_at in (unaided, vacated))
    return Estimate(ready_at, min(starts))


def _room_by(holdings: Holdings, claim: Claim, uuid: str, ends: Mapping[str, float]) -> float:
    """When a device has room for the claim, given when each rival has left it, by their ids."""
    if claim.request.share:  # it need not wait for them all
        for moment in sorted(set(ends.values()))[:-1]:
            if holdings.fits_without(claim, uuid, {c for c, end in ends.items() if end <= moment}):
                return moment
    return max(ends.values(), default=0.0)


def _gone_by(holder: Claim, neighbours: list[Claim], now: float) -> float:
    """When a holder has left a device. Jobs in a reservation go on past its deadline."""
    nested = [c for c in neighbours if c.parent == holder.id] if holder.is_reservation else []
    own = holder.ends_by if holder.is_started or holder.until else now + holder.longest_stay
    return max([own or math.inf, *(_gone_by(claim, neighbours, now) for claim in nested)])
