"""Keeping a claim's times right when the wall clock is stepped.

Stored times are on the wall clock. Each claim also has `booted_at`, the wall clock less the time
since boot, and a step shows as a change in that.
"""

import time

from admit.model.claim import Claim
from admit.util.clock import SMALLEST_STEP, boot_id, booted_at


def is_of_this_boot(claim: Claim) -> bool:
    return claim.folder.startswith(boot_id())


def step_since(claim: Claim) -> float:
    """How far the wall clock has been moved since the claim's times were taken."""
    if claim.booted_at is None or not is_of_this_boot(claim):
        return 0.0
    step = booted_at() - claim.booted_at
    return step if abs(step) > SMALLEST_STEP else 0.0


def now_for(claim: Claim) -> float:
    """The present, on the clock of the claim's other times."""
    return time.time() - step_since(claim)


def corrected(claim: Claim) -> Claim:
    """The claim with its past times moved by any step of the clock since they were taken.

    A reservation's deadline is not moved: it stays a time of day.
    """
    if not (step := step_since(claim)):
        return claim
    return claim.changed(
        since=claim.since + step,
        started_at=claim.started_at and claim.started_at + step,
        ended_at=claim.ended_at and claim.ended_at + step,
        oldest_at=claim.wait.oldest_at and claim.wait.oldest_at + step,
        booted_at=claim.booted_at and claim.booted_at + step,
    )
