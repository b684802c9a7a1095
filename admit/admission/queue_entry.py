"""A waiter's place in the host's queue: its file, its heartbeat and its bell."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import replace

from admit.claims import clock_steps
from admit.claims.folder import ClaimFolder, FolderScan
from admit.errors import ConfigError
from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.planner import queue


class Place:
    def __init__(self, folder: ClaimFolder, claim: Claim) -> None:
        self._folder = folder
        self.bell = folder.new_bell(claim.id)
        try:
            self.file = folder.post(claim)
        except BaseException:
            self.bell.remove()
            self.bell.close()
            raise

    def beat(self, late_by: float = 0) -> None:
        """`late_by` dates it ahead, to allow that much longer than usual until the next."""
        moment = time.time() + late_by
        with contextlib.suppress(OSError):
            os.utime(self.file.descriptor, (moment, moment))

    def stand_aside(self) -> None:
        """Look asleep until the next beat, so that others pass."""
        self.beat(-60)

    def restore(self) -> None:
        """Post again what someone has deleted, and follow a step of the clock."""
        self.file.claim = clock_steps.corrected(self.file.claim)
        if self.file.deleted or self.bell.deleted:
            self._folder.open()
            stale_file, stale_bell = self.file, self.bell
            stale_bell.set_front(False)
            self.bell = self._folder.new_bell(stale_file.claim.id)
            self.file = self._folder.post(replace(stale_file.claim, folder=self._folder.identity))
            stale_bell.close()
            stale_file.close()

    def ahead(self, scan: FolderScan, policy: Policy) -> list[Claim]:
        """The live waiters before this one. Those after it can't affect it, and go unchecked."""
        me = self.file.claim
        waiters = [c for c in scan.waiters if c.id != me.id and c.id not in scan.holders]
        in_order = queue.in_order([*waiters, me], policy, time.time())
        place = next(number for number, claim in enumerate(in_order) if claim is me)
        return list(filter(None, map(self._folder.check_waiter, in_order[:place])))

    def leave(self) -> None:
        self.bell.set_front(False)
        self.file.withdraw()


def wake_front(folder: ClaimFolder, policy: Policy, also: Iterable[str] = ()) -> None:
    """Ring whoever is now at the front of the queue, whether or not they know it yet."""

    def is_awake(claim: Claim) -> bool:
        checked = folder.check_waiter(claim)
        return checked is not None and not checked.unresponsive

    with contextlib.suppress(ConfigError):  # they look for themselves within a second
        scan = folder.scan()
        waiters = [claim for claim in scan.waiters if claim.id not in scan.holders]
        front = queue.front(queue.in_order(waiters, policy, time.time()), is_awake)
        for claim_id in {*(claim.id for claim in front), *also}:
            folder.ring(claim_id)
