"""What running jobs and trials have used so far, which is in their claims."""

import contextlib
from collections.abc import Collection

from admit.errors import ConfigError, StoreDown
from admit.machine.machine import Machine
from admit.model.usage import Usage


def running_usage(machine: Machine, claim_ids: Collection[str]) -> dict[str, Usage]:
    """By id, for those of these leases that have any. Another host's are as last renewed."""
    claims = {}
    if claim_ids:
        with contextlib.suppress(ConfigError):
            held = machine.folder.scan(with_waiters=False).held
            claims = {claim.id: claim for claim in held if claim.id in claim_ids}
    if machine.has_redis and (elsewhere := [i for i in claim_ids if i not in claims]):
        with contextlib.suppress(StoreDown):
            claims |= {i: found.claim for i, found in machine.registry.find(elsewhere).items()}
    return {claim_id: claim.usage for claim_id, claim in claims.items() if claim.usage}
