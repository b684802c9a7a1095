"""The order of the queue: by priority, then by recent use, then by arrival."""

from collections.abc import Iterable
from typing import NamedTuple

from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.model.standing import Standing

_LEVELS = {"low": -1, "normal": 0, "high": 1}
_NEWCOMER = Standing()


class Rank(NamedTuple):
    """A waiter's place. The least goes first."""

    preemptible: bool
    negated_level: int
    weighted_use: float
    since: float
    id: str


def is_overdue(claim: Claim, policy: Policy, now: float) -> bool:
    """Whether a waiter has waited for `hold_after`, so that devices are kept for it."""
    return now - claim.since >= policy.hold_after(claim.user)


def keeps_devices(claim: Claim, policy: Policy, now: float) -> bool:
    """Whether devices are kept for a waiter that can't start yet."""
    return claim.wait.may_keep and not claim.request.preemptible and is_overdue(claim, policy, now)


def in_order(claims: Iterable[Claim], policy: Policy, now: float) -> list[Claim]:
    """The waiters among these claims, the first to be served first."""
    waiters = [claim for claim in claims if claim.waiting]
    uses = {user: _weighted_use(user, policy, now) for user in {claim.user for claim in waiters}}
    return sorted(waiters, key=lambda claim: _sort_key(claim, uses[claim.user], policy, now))


def rank(claim: Claim, policy: Policy, now: float) -> Rank:
    return Rank(*_sort_key(claim, _weighted_use(claim.user, policy, now), policy, now))


def successor_is_ahead(served: Claim, later: Claim, policy: Policy, now: float) -> bool:
    """Whether a request like `served` would be before `later`, even if it arrived only now."""
    return rank(served.changed(since=now, oldest_at=None), policy, now) < rank(later, policy, now)


def promotions(claim: Claim, policy: Policy, now: float) -> int:
    """By how many levels a waiter has risen, as its user's oldest request that could run."""
    if claim.wait.oldest_at is None or (every := promote_after(claim.user, policy)) is None:
        return 0
    return int(min(max(now - claim.wait.oldest_at, 0) // every, 2**53))


def promote_after(user: str, policy: Policy) -> float | None:
    return policy.standings.get(user, _NEWCOMER).promote_after


def oldest_at(claim: Claim, older: Iterable[Claim], now: float) -> float | None:
    """What a waiter's `oldest_at` should be, given its user's older waiters.

    One that can't run for the moment keeps the time that it has, so that a quota which comes and
    goes does not starve it. Nor is a later one promoted past it while it waits for that quota.
    """
    if claim.request.preemptible or any(_could_run(c) and c.parent == claim.parent for c in older):
        return None
    return (
        now if claim.wait.oldest_at is None and not claim.wait.held_back else claim.wait.oldest_at
    )


def why_ahead(earlier: Claim, later: Claim, policy: Policy, now: float) -> str:
    """The first rule that puts one waiter before another, in a few words."""
    first, second = rank(earlier, policy, now), rank(later, policy, now)
    if first.preemptible != second.preemptible:
        return "not preemptible"
    if first.negated_level != second.negated_level:
        asked = _LEVELS.get(earlier.request.priority, 0) > _LEVELS.get(later.request.priority, 0)
        return "higher priority" if asked else "waited long"
    return "less recent use" if first.weighted_use != second.weighted_use else "came first"


def _sort_key(
    claim: Claim, use: float, policy: Policy, now: float
) -> tuple[bool, int, float, float, str]:
    level = _LEVELS.get(claim.request.priority, 0) + promotions(claim, policy, now)
    return claim.request.preemptible, -level, use, claim.since, claim.id


def _weighted_use(user: str, policy: Policy, now: float) -> float:
    if not (standing := policy.standings.get(user)) or policy.by_arrival:
        return 0.0
    return standing.use_at(now) / standing.weight


def _could_run(claim: Claim) -> bool:
    is_stuck = claim.wait.held_back and not claim.wait.keeps_quota
    return not (is_stuck or claim.wait.unresponsive or claim.request.preemptible)
