"""Whether a running job may have a longer time limit.

Its limit is what let it backfill, and what keepers were promised their start by. So the limit may
grow only as far as it delays no keeper, and no booking.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.planner.calendar import blockers, may_run_into
from admit.planner.plan import plan
from admit.planner.preemption import may_end


class Delay(NamedTuple):
    keeper: Claim
    """A waiter, or a booking."""
    spare_seconds: float
    """How much longer the job could run without delaying it."""


def with_limit(claim: Claim, seconds: float) -> Claim:
    return replace(claim, request=replace(claim.request, time_limit=seconds))


def delay_by(
    holder: Claim,
    limit: float,
    devices: Sequence[Device],
    claims: Sequence[Claim],
    policy: Policy,
    now: float,
    booked: Sequence[Claim] = (),
) -> Delay | None:
    """The keeper or booking that this time limit would delay, if any. `holder` is among `claims`.

    A keeper whose start is not known counts as delayed, as it does for backfill: jobs in its way
    could else be extended in turn for ever.
    """
    before = plan(devices, claims, policy, now, booked)
    longer = [with_limit(claim, limit) if claim.id == holder.id else claim for claim in claims]
    after = plan(devices, longer, policy, now, booked).ready_at
    delays = []
    extended, holders = with_limit(holder, limit), [c for c in longer if not c.waiting]
    for booking in (*(c for c in claims if c.is_booking), *booked):
        is_in_the_way = extended in blockers(booking, devices, holders, now)
        if is_in_the_way and not may_run_into(holder, booking):
            spare = (booking.begins_at or 0.0) - (holder.ends_by or math.inf)
            delays.append(Delay(booking, max(spare, 0.0)))
    for keeper in before.queue:
        if (ready_at := before.ready_at.get(keeper.id)) is None or may_end(keeper, holder):
            continue
        if ready_at < after.get(keeper.id, math.inf) and ready_at < math.inf:
            delays.append(Delay(keeper, max(ready_at - (holder.ends_by or math.inf), 0.0)))
        elif ready_at == math.inf and _is_in_the_way(holder, keeper):
            delays.append(Delay(keeper, 0.0))
    return min(delays, key=lambda delay: delay.spare_seconds, default=None)


def _is_in_the_way(holder: Claim, keeper: Claim) -> bool:
    is_beside = keeper.parent is None or keeper.parent in holder.ancestors
    return is_beside and any(map(holder.covers, keeper.wait.candidates))
