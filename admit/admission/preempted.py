"""How the holder of a preemptible job learns that it must give way."""

import contextlib

from admit.claims.folder import ClaimFolder
from admit.errors import ConfigError
from admit.model.claim import Claim


def preemptor_of(claim: Claim, folder: ClaimFolder) -> Claim | None:
    """The live waiter that names this holder as its victim. No other kind of job is ever one."""
    if claim.request.preemptible:
        with contextlib.suppress(ConfigError):
            scan = folder.scan(with_waiters=False)
            for waiter_id in scan.preemptors:
                waiter = folder.check_waiter(Claim(waiter_id))
                if waiter and claim.id in waiter.wait.victims and not waiter.wait.unresponsive:
                    return waiter
    return None
