"""How the holder of a preemptible job learns that it must give way: to a waiter, or a booking."""

import contextlib
import time
from collections.abc import Sequence

from admit.claims.folder import ClaimFolder
from admit.errors import ConfigError
from admit.model.claim import Claim
from admit.model.device import Device
from admit.planner.calendar import due_to_yield


def why_preempted(claim: Claim, devices: Sequence[Device], folder: ClaimFolder) -> str | None:
    """Words that name the live waiter whose victim this holder is, or the booking that is near.

    No other kind of job is ever preempted.
    """
    if claim.request.preemptible:
        with contextlib.suppress(ConfigError):
            scan = folder.scan(with_waiters=False)
            for waiter_id in scan.preemptors:
                waiter = folder.check_waiter(Claim(waiter_id))
                if waiter and claim.id in waiter.wait.victims and not waiter.wait.unresponsive:
                    return f"preempted by {waiter.who}"
            if booking := due_to_yield(claim, devices, scan.held, scan.booked, time.time()):
                what = "drain" if booking.is_drain else "booking"
                return f"preempted by the {what} of {booking.who}"
    return None
