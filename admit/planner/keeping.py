"""The devices that are kept for waiters as they come free, and who may use them meanwhile."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from admit.model.claim import Claim
from admit.planner.preemption import may_end

LONGEST_YIELD = 600.0
"""A preemptible job with a longer `--kill-after` gets no kept device: its keeper would wait."""


class Keeper(NamedTuple):
    claim: Claim
    ready_at: float
    """When it could start at the latest. Infinite if that is not known."""
    allows_backfill: bool


class Keeping:
    """Each device's keepers, as one plan adds them in the order of the queue."""

    def __init__(self, claims: Sequence[Claim], now: float) -> None:
        self._now = now
        self._keepers: dict[tuple[str | None, str], list[Keeper]] = {}
        """By their parent's id and the UUID."""
        waiting_holders = {held for claim in claims if claim.waiting for held in claim.also_holds}
        self._held_by_waiters = {u for c in claims if c.id in waiting_holders for u in c.devices}
        """The UUIDs of the devices whose holders are themselves waiting for more."""
        self._waiting_for_waiters: set[str] = set()
        """The ids of keepers that need some of those. Keeping devices from such a holder would be
        a deadlock, so it may pass them."""

    def keep(self, keeper: Keeper, uuids: Sequence[str], fewest: int) -> None:
        """Keep these devices for a waiter that needs `fewest`, as far as it is next in line."""
        claim = keeper.claim
        if len(set(uuids) - self._held_by_waiters) < fewest:
            self._waiting_for_waiters.add(claim.id)
        for uuid in uuids:
            if not self.kept_from(claim, uuid):
                self._keepers.setdefault((claim.parent, uuid), []).append(keeper)

    def first_keeper(self, parent: str | None, uuid: str) -> Claim | None:
        keepers = self._keepers.get((parent, uuid))
        return keepers[0].claim if keepers else None

    def kept_from(self, claim: Claim, uuid: str) -> Claim | None:
        """The waiter for which a device is kept, unless this claim may pass all its keepers."""
        for keeper in self._keepers.get((claim.parent, uuid), ()):
            breaks_deadlock = claim.also_holds and keeper.claim.id in self._waiting_for_waiters
            if not breaks_deadlock and not self._backfills(claim, keeper):
                return keeper.claim
        return None

    def _backfills(self, claim: Claim, keeper: Keeper) -> bool:
        """Whether the claim would be gone, or would go when told, by the time the keeper starts."""
        if not keeper.allows_backfill:
            return False
        if yields_soon(claim) and may_end(keeper.claim, claim):
            return True
        return self._now + claim.longest_stay <= keeper.ready_at < math.inf


def yields_soon(claim: Claim) -> bool:
    return claim.request.preemptible and claim.request.kill_after <= LONGEST_YIELD
