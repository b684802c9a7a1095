"""Who in the queue needs to watch the devices, and who may doze behind another."""

from collections.abc import Callable, Sequence

from admit.model.claim import BY_QUOTA, Claim
from admit.planner.keeping import yields_soon
from admit.planner.preemption import may_preempt


def shadows(earlier: Claim, later: Claim) -> bool:
    """Whether `earlier` could start or preempt whenever `later` could, and so would do so first.

    `later` then need not watch the devices. This must agree with `plan` under every rule, which
    tests/unit/test_shadows.py checks.
    """
    first, second = earlier.request, later.request
    if _circumstances(earlier) != _circumstances(later) or not _passes_as_much(earlier, later):
        return False
    if first.share and second.share and first.share.relative == second.share.relative:
        if first.share.amount > second.share.amount:
            return False
    elif first.share != second.share:
        return False
    if first.fewest is None or second.fewest is None:
        return first.fewest == second.fewest and earlier.wait.candidates == later.wait.candidates
    return first.fewest <= second.fewest and (
        earlier.wait.candidates == later.wait.candidates
        or set(earlier.wait.candidates) >= set(later.wait.candidates)
    )


def front(queue: Sequence[Claim], check: Callable[[Claim], Claim | None]) -> list[Claim]:
    """The waiters that no responsive waiter shadows. Only they read NVML while they wait.

    `check` gives a waiter as it is now, or None if it is not responsive.
    """
    found: list[Claim] = []
    for claim in queue:
        if not any(shadows(earlier, claim) for earlier in found) and (checked := check(claim)):
            found.append(checked)
    return found


def _circumstances(claim: Claim) -> tuple[object, ...]:
    """What can let one of two requests for the same devices start, and not the other."""
    tolerance = (
        claim.request.max_used,
        claim.request.max_util,
        claim.processes.own_pids,
        claim.processes.workers_of,
    )
    siblings = claim.processes.workers_of and (claim.user, claim.processes.pid_namespace)
    return claim.parent, claim.folder, claim.namespace, claim.also_holds, tolerance, siblings


def _passes_as_much(earlier: Claim, later: Claim) -> bool:
    """Whether no quota, keeper, booking or holder stops `earlier` that would not stop `later`."""
    if earlier.seconds_to_clear > later.seconds_to_clear:
        return False
    if later.parent and (earlier.user, earlier.kind) != (later.user, later.kind):
        return False  # they mind different bookings
    one_quota = earlier.user == later.user and not (later.request.preemptible or later.at_home)
    if not one_quota and earlier.wait.held_back == BY_QUOTA:
        return False
    if not set(earlier.wait.shuns) <= set(later.wait.shuns):
        return False
    if earlier.wait.victims or earlier.longest_stay > later.longest_stay:
        return False
    if may_preempt(later):
        return may_preempt(earlier) and earlier.wait.is_offered <= later.wait.is_offered
    return yields_soon(earlier) >= yields_soon(later)
