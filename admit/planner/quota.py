"""How much of each user's quota is left for a waiter, as one plan goes down the queue."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.model.request import PRIORITIES

QUOTA_SLACK = 1e-6
"""Allows for rounding, so that seven sevenths of a GPU fit a quota of one."""


class _Kept(NamedTuple):
    gpus: float
    free_at: float
    """When that much of the quota is free at the latest. Infinite if that is not known."""


class Quotas:
    """Quota is kept for an overdue waiter as devices are, or smaller jobs would always pass it."""

    def __init__(self, policy: Policy, claims: Sequence[Claim], now: float) -> None:
        self._policy, self._claims, self._now = policy, claims, now
        self._held = dict(policy.usage)
        self._kept: dict[str, list[_Kept]] = {}

    def charge(self, claim: Claim, gpus: float) -> None:
        if claim.is_charged:
            self._held[claim.user] = self._held.get(claim.user, 0.0) + gpus

    def unused(self, claim: Claim) -> float:
        """How many more GPUs the claim's user may hold."""
        limit = self._policy.max_gpus(claim.user) if claim.is_charged else None
        return math.inf if limit is None else limit - self._held.get(claim.user, 0.0) + QUOTA_SLACK

    def allowance(self, claim: Claim, least: float) -> float:
        """`unused`, less what is kept for others. `least` is the fewest GPUs that the claim needs.

        A claim whose job holds devices meanwhile passes every keeper, or both would wait for ever.
        """
        if (unused := self.unused(claim)) == math.inf or claim.also_holds:
            return unused
        gone_by = self._now + claim.longest_stay
        ahead = self._kept.get(claim.user, ())
        kept = [one.gpus for one in ahead if not gone_by <= one.free_at < math.inf]
        far = self._policy.quota_keepers.get(claim.user)
        if far and far.folder != claim.folder and far.gpus > least + QUOTA_SLACK:
            kept += [far.gpus] * (_level(far.priority) >= _level(claim.request.priority))
        return unused - max(kept, default=0.0)

    def keep(self, claim: Claim, gpus: float) -> bool:
        """Keep this much for a waiter. False if that is more than the whole quota."""
        limit = self._policy.max_gpus(claim.user)
        if limit is None or gpus > limit + QUOTA_SLACK:
            return False
        own = (c for c in self._claims if c.user == claim.user and c.holds_lease and c.is_charged)
        lacking, free_at = gpus - self.unused(claim), 0.0
        for ends_by, weight in sorted((c.ends_by or math.inf, c.weight) for c in own):
            if lacking > 0:
                lacking, free_at = lacking - weight, ends_by
        self._kept.setdefault(claim.user, []).append(
            _Kept(gpus, math.inf if lacking > 0 else free_at)
        )
        return True

    def explain(self, claim: Claim, is_kept_for_another: bool) -> str:
        held, limit = self._held.get(claim.user, 0.0), self._policy.max_gpus(claim.user)
        rest = ", and a request ahead of it needs the rest" * is_kept_for_another
        return f"{claim.user} holds {held:.3g} of a quota of {limit:g} GPUs{rest}"


def _level(priority: str) -> int:
    return PRIORITIES.index(priority if priority in PRIORITIES else "normal")
