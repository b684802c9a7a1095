"""The order of the queue, and who in it needs to watch the devices."""

from collections.abc import Callable, Iterable, Sequence

from admit.model.claim import Claim
from admit.model.policy import Policy

_RANK = {"high": 1, "normal": 2, "low": 3}


def is_overdue(claim: Claim, policy: Policy, now: float) -> bool:
    """Whether a waiter has waited for `hold_after`, so that it goes first and keeps devices."""
    return now - claim.since >= policy.hold_after(claim.user)


def in_order(claims: Iterable[Claim], policy: Policy, now: float) -> list[Claim]:
    """The waiters: the overdue by arrival, then the rest by priority and arrival."""

    def sort_key(claim: Claim) -> tuple[int, float, str]:
        rank = 0 if is_overdue(claim, policy, now) else _RANK.get(claim.request.priority, 2)
        return rank, claim.since, claim.id

    return sorted((claim for claim in claims if claim.waiting), key=sort_key)


def shadows(earlier: Claim, later: Claim) -> bool:
    """Whether `earlier` could start whenever `later` could, and so would start first.

    `later` then need not watch the devices. This must agree with `plan` under every rule, which
    tests/unit/test_shadows.py checks.
    """
    first, second = earlier.request, later.request
    if _circumstances(earlier) != _circumstances(later):
        return False
    if first.share and second.share and first.share.relative == second.share.relative:
        if first.share.amount > second.share.amount:
            return False
    elif first.share != second.share:
        return False
    if first.fewest is None or second.fewest is None:
        return first.fewest == second.fewest and earlier.candidates == later.candidates
    return first.fewest <= second.fewest and (
        earlier.candidates == later.candidates or set(earlier.candidates) >= set(later.candidates)
    )


def front(queue: Sequence[Claim], is_responsive: Callable[[Claim], bool]) -> list[Claim]:
    """The waiters that no responsive waiter shadows. Only they read NVML while they wait."""
    found: list[Claim] = []
    for claim in queue:
        if not any(shadows(earlier, claim) for earlier in found) and is_responsive(claim):
            found.append(claim)
    return found


def _circumstances(claim: Claim) -> tuple[object, ...]:
    """What can let one of two requests for the same devices start, and not the other."""
    tolerance = claim.request.max_used, claim.request.max_util, claim.own_pids, claim.workers_of
    return claim.user, claim.parent, claim.folder, claim.namespace, claim.also_holds, tolerance
