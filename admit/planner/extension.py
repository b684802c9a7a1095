"""Whether a running job may have a longer time limit.

Its limit is what let it backfill, and what keepers were promised their start by. So the limit may
grow only as far as it delays no keeper.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.planner.plan import plan
from admit.planner.preemption import may_end


class Delay(NamedTuple):
    keeper: Claim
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
) -> Delay | None:
    """The keeper that this time limit would delay, if any. `holder` is among the `claims`.

    A keeper whose start is not known counts as delayed, as it does for backfill: jobs in its way
    could else be extended in turn for ever.
    """
    before = plan(devices, claims, policy, now)
    longer = [with_limit(claim, limit) if claim.id == holder.id else claim for claim in claims]
    after = plan(devices, longer, policy, now).ready_at
    delays = []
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
