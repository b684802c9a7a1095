"""Finding holders that each wait for devices, or quota, that only another of them could free."""

from collections.abc import Sequence

from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.planner import usage
from admit.planner.holdings import Holdings
from admit.planner.plan import fewest_for
from admit.planner.preemption import may_end
from admit.planner.quota import QUOTA_SLACK


def deadlocked_with(
    claim: Claim, devices: Sequence[Device], claims: Sequence[Claim], policy: Policy
) -> list[Claim]:
    """The leases for which a waiter would wait for ever, if it is the one that must give up.

    `claims` are the holders and the waiters ahead of it. So of those in one deadlock, only the last
    in the queue finds it.
    """
    holders = [other for other in claims if not other.waiting]
    granted = {holder.id for holder in holders}
    ahead = [c for c in claims if c.wait.blocks and c.id not in granted and c.request.max_wait != 0]
    holdings = Holdings(devices, holders)

    def never_served(waiters: list[Claim]) -> list[Claim]:
        """Those that would still wait once every lease that can end had ended."""
        blocked = {lease for waiter in waiters for lease in waiter.wait.blocks}
        left = [w for w in waiters if not _could_start(w, holdings, holders, blocked, policy)]
        return left if len(left) == len(waiters) else never_served(left)

    if never_served(ahead):
        return []  # one of those gives up, which may free this one
    blocked = {lease for waiter in never_served([*ahead, claim]) for lease in waiter.wait.blocks}
    return sorted((h for h in holders if h.id in blocked), key=lambda h: h.id in claim.wait.blocks)


def _could_start(
    waiter: Claim, holdings: Holdings, holders: Sequence[Claim], blocked: set[str], policy: Policy
) -> bool:
    """Whether a waiter could start if only the `blocked` leases stayed."""
    staying = [h for h in holders if h.id in blocked and not may_end(waiter, h)]
    gone = {holder.id for holder in holders} - {holder.id for holder in staying}
    if any(uuid not in holdings.devices for uuid in waiter.wait.candidates):
        return True  # it is in another container, and may have cards that can't be seen here
    weights = sorted(
        usage.weight(waiter, holdings.devices[uuid])
        for uuid in waiter.wait.candidates
        if gone.issuperset(rival.id for rival in holdings.rivals(waiter, uuid))
        or holdings.fits_without(waiter, uuid, gone)
    )
    if len(weights) < (fewest := fewest_for(holdings, waiter)):
        return False
    if not waiter.is_charged or (limit := policy.max_gpus(waiter.user)) is None:
        return True
    held = sum(h.weight for h in staying if h.is_charged and h.user == waiter.user)
    return not held or held + sum(weights[:fewest]) <= limit + QUOTA_SLACK
