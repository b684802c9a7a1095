"""When the present holders are out of a waiter's way at the latest, going by their limits."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from admit.model.claim import Claim
from admit.planner.holdings import FREE, LEASED, Holdings, State
from admit.planner.preemption import may_end


class Estimate(NamedTuple):
    """Both times are infinite where a holder has no limit, and 0 where none is in the way."""

    ready_at: float
    """When it could start, or could by preempting. Backfill must end by then."""
    start_by: float
    """That, and the time that any victims have to end."""


def estimate(
    holdings: Holdings, claim: Claim, states: Mapping[str, State], fewest: int, now: float
) -> Estimate:
    """For a waiter that needs `fewest` devices, and finds them in these states."""
    unaided, preempting, longest_ending = [], [], 0.0
    for uuid, state in states.items():
        if state.name in (FREE, LEASED) or holdings.is_clearing(uuid, state):
            rivals = holdings.rivals(claim, uuid) if state.name == LEASED else []
            ends = {rival.id: _gone_by(rival, holdings.holders[uuid], now) for rival in rivals}
            unaided.append(_room_by(holdings, claim, uuid, ends))
            for rival in rivals:
                if may_end(claim, rival):
                    longest_ending = max(longest_ending, rival.request.kill_after)
                    ends[rival.id] = 0.0
            preempting.append(_room_by(holdings, claim, uuid, ends))
    if len(unaided) < fewest:
        return Estimate(math.inf, math.inf)
    ready_at = sorted(preempting)[fewest - 1]
    return Estimate(ready_at, min(sorted(unaided)[fewest - 1], max(ready_at, now) + longest_ending))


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
