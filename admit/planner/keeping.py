"""The devices that are kept for waiters as they come free, and who may use them meanwhile."""

import math
from collections.abc import Collection, Sequence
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
        self._claims = claims
        self._held_by_waiters: set[str] = set()
        """The UUIDs of the devices whose holders are among the waiters so far, asking for more."""
        self._needs: dict[str, tuple[Sequence[str], int]] = {}
        """By id, the devices that each keeper could use, and how many it needs."""

    def note(self, waiter: Claim) -> None:
        """Take in the next waiter. Those behind it must not count, since it can't see them."""
        if waiter.also_holds:
            held = (claim for claim in self._claims if claim.id in waiter.also_holds)
            self._held_by_waiters.update(uuid for claim in held for uuid in claim.devices)

    def keep(
        self, keeper: Keeper, uuids: Sequence[str], fewest: int, but: Collection[str] = ()
    ) -> None:
        """Keep these devices for a waiter that needs `fewest`, as far as it is next in line.

        It counts on the devices of `but` too, and has no need to keep them yet.
        """
        claim = keeper.claim
        self._needs[claim.id] = uuids, fewest
        for uuid in uuids:
            if uuid not in but and not self.kept_from(claim, uuid):
                self._keepers.setdefault((claim.parent, uuid), []).append(keeper)

    def first_keeper(self, parent: str | None, uuid: str) -> Claim | None:
        keepers = self._keepers.get((parent, uuid))
        return keepers[0].claim if keepers else None

    def kept_from(self, claim: Claim, uuid: str, backfill: bool = True) -> Claim | None:
        """The waiter for which a device is kept, unless this claim may pass all its keepers."""
        for place, keeper in enumerate(self._keepers.get((claim.parent, uuid), ())):
            breaks_deadlock = claim.also_holds and self._waits_for_waiters(keeper)
            if not breaks_deadlock and not (backfill and self._backfills(claim, keeper, place)):
                return keeper.claim
        return None

    def free_until(self, claim: Claim, uuid: str) -> float:
        """The time by which a claim must be gone from a device, to pass all its keepers."""
        keepers = self._keepers.get((claim.parent, uuid), ())
        ends = (k.ready_at if k.allows_backfill and k.ready_at < math.inf else 0.0 for k in keepers)
        return min(ends, default=math.inf)

    def _waits_for_waiters(self, keeper: Keeper) -> bool:
        """Whether a keeper needs a device whose holder is itself waiting for more.

        Keeping devices from such a holder would be a deadlock, so it may pass the keeper.
        """
        uuids, fewest = self._needs[keeper.claim.id]
        return len(set(uuids) - self._held_by_waiters) < fewest

    def _backfills(self, claim: Claim, keeper: Keeper, place: int) -> bool:
        """Whether the claim would be gone, or would go when told, by the time the keeper starts.

        Only a device's first keeper, at `place` 0, may preempt on it.
        """
        if not keeper.allows_backfill:
            return False
        if place == 0 and yields_soon(claim) and may_end(keeper.claim, claim):
            return True
        return self._now + claim.longest_stay <= keeper.ready_at < math.inf


def yields_soon(claim: Claim) -> bool:
    return claim.request.preemptible and claim.request.kill_after <= LONGEST_YIELD
