"""A waiter's entry in the host's queue: its file, its heartbeat, its bell, and its sleep.

A waiter's **leader** is the nearest one ahead that shadows it (see `queue.shadows`). With a leader
it can't be the next to start, so it only checks that the leader is still there. With none it is at
the **front**: every release rings its bell, and it reads the devices. So a long queue is cheap,
and a waiter that is stopped or killed holds nobody up.
"""

import contextlib
import enum
import math
import os
import random
import select
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from admit.claims import clock_steps
from admit.claims.bell import Bell
from admit.claims.folder import ClaimFolder, FolderScan
from admit.errors import ConfigError
from admit.model import timings
from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.planner import queue
from admit.util.clock import Clock

# How far back a waiter dates its heartbeat, to have others pass it.
_STANDING_ASIDE_SECONDS = 60.0


class Wake(enum.Enum):
    """Why an entry's sleep has ended."""

    BELL = enum.auto()
    TIMER = enum.auto()


class QueueEntry:
    """What others see of one waiter, and when that waiter next has something to do.

    No method blocks: `sleep`, `retry` and `stand_aside` only set `wake_at`, and
    `sleep_until_change` does the waiting. It is for the waiter's own thread.
    """

    def __init__(self, folder: ClaimFolder, claim: Claim, clock: Clock) -> None:
        self._folder, self._clock = folder, clock
        self.bell = folder.new_bell(claim.id)
        try:
            self.file = folder.post(claim)
        except BaseException:
            self.bell.remove()
            self.bell.close()
            raise
        self.leader: Claim | None = None
        self.wake_at = -math.inf
        """On the monotonic clock, when it wakes even with no ring."""
        self.is_retrying = True
        """Whether it ignores its bell until `wake_at`, and then wakes as if rung."""
        self.stands_aside = False
        """Whether it looks unresponsive on purpose, so that others pass it."""
        self._pause, self._back_off = timings.FIRST_PAUSE, timings.FIRST_BACK_OFF
        self._extra_sleep = 0.0
        self._folder_changed_at, self._rescan_at = 0, 0.0

    @property
    def claim(self) -> Claim:
        return self.file.claim

    def beat(self) -> None:
        """Show that the waiter is alive, by the modification time of its file.

        Before a sleep of more than one heartbeat, the time is set ahead by the difference.
        """
        lead = max(self.wake_at - self._clock.monotonic() - timings.HEARTBEAT_SECONDS, 0)
        moment = time.time() + (-_STANDING_ASIDE_SECONDS if self.stands_aside else lead)
        with contextlib.suppress(OSError):
            os.utime(self.file.descriptor, (moment, moment))

    def find_position(self, policy: Policy) -> tuple[FolderScan, list[Claim]]:
        """Scan the folder, and set `leader`. Returns the scan, and the live waiters ahead.

        Waiters behind this one can't affect it, so they are not checked for life.
        """
        self._restore()
        while True:
            self._folder_changed_at = self._folder.changed_at()
            scan = self._folder.scan()
            ahead = list(filter(None, map(self._folder.check_waiter, self.ahead(scan, policy))))
            responsive = (claim for claim in reversed(ahead) if not claim.unresponsive)
            self.leader = next((c for c in responsive if queue.shadows(c, self.claim)), None)
            newly_at_front = not self.leader and not self.bell.at_front
            self.bell.set_front(not self.leader)
            if not newly_at_front:  # else scan again: a release just now did not ring this bell
                return scan, ahead

    def ahead(self, scan: FolderScan, policy: Policy) -> list[Claim]:
        """The scan's waiters that come before this one, alive or not."""
        me = self.claim
        others = [c for c in scan.waiters if c.id != me.id and c.id not in scan.holders]
        in_order = queue.in_order([*others, me], policy, self._clock.time())
        return in_order[: next(index for index, claim in enumerate(in_order) if claim is me)]

    def may_sleep_on(self) -> bool:
        """Whether it can skip a look: its leader is still alive, and no rescan is due."""
        if not self.leader:
            return False
        leader = self._folder.check_waiter(self.leader)
        if not leader or leader.unresponsive or self.file.deleted:
            return False
        rescan_is_due = self._clock.monotonic() > self._rescan_at
        return not rescan_is_due or self._folder.changed_at() == self._folder_changed_at

    def settle(self, waiters_ahead: int, sleep_longer: bool) -> None:
        """Set the pace of the sleeps to come, after a look that has granted nothing."""
        self._back_off = timings.FIRST_BACK_OFF
        self._extra_sleep = timings.HEARTBEAT_SECONDS if sleep_longer else 0.0
        seconds = timings.RESCAN_SECONDS + timings.RESCAN_SECONDS_PER_WAITER * waiters_ahead
        self._rescan_at = self._clock.monotonic() + seconds

    def sleep(self, seconds_left: float, clearing: bool = False) -> None:
        """Wake at a ring or after the usual pause, and no later than the wait's own end.

        `clearing` says that a device may come free at any moment, with no ring.
        """
        pause = timings.PAUSE_WHILE_CLEARING if clearing else self._pause
        seconds = (timings.HEARTBEAT_SECONDS if self.leader else pause) + self._extra_sleep
        self._wake_in(min(seconds, seconds_left) if seconds_left > 0 else timings.FIRST_PAUSE)

    def retry(self, after_lost_race: bool = False) -> None:
        """Wake as if rung: at once or, after a lost race, after a random pause."""
        seconds = 0.0
        if after_lost_race:
            seconds = random.uniform(0, self._back_off)
            self._back_off = min(self._back_off * 1.5, timings.LONGEST_BACK_OFF)
        self.is_retrying, self.stands_aside = True, False
        self._wake_in(seconds)

    def stand_aside(self, seconds_left: float) -> None:
        """Sleep for a heartbeat, and let others pass until the next `retry`."""
        self.stands_aside = True
        self._wake_in(min(timings.HEARTBEAT_SECONDS, seconds_left))

    def wake(self) -> Wake | None:
        """End the sleep if the bell has rung or the time has come, and say which."""
        now = self._clock.monotonic()
        if now < self.wake_at:
            if self.is_retrying or not self.bell.wait(0):
                return None
            rung = True
        elif self.leader and not self.is_retrying:
            return Wake.TIMER  # the commonest case, kept cheap; any ring ends the next sleep
        else:
            rung = self.bell.wait(0) or self.is_retrying
        self.wake_at, self.is_retrying = now, False
        longer = min(self._pause * 2, timings.HEARTBEAT_SECONDS)
        self._pause = timings.FIRST_PAUSE if rung else longer
        return Wake.BELL if rung else Wake.TIMER

    def leave(self) -> None:
        """Take the waiter's file away. The bell stays, since a holder goes on using it."""
        self.bell.set_front(False)
        self.file.withdraw()

    def _wake_in(self, seconds: float) -> None:
        self.wake_at = self._clock.monotonic() + seconds
        self.beat()

    def _restore(self) -> None:
        """Post again what someone has deleted, and follow a step of the wall clock."""
        self.file.claim = clock_steps.corrected(self.claim)
        if self.file.deleted or self.bell.deleted:
            self._folder.open()
            stale_file, stale_bell = self.file, self.bell
            stale_bell.set_front(False)
            self.bell = self._folder.new_bell(self.claim.id)
            self.file = self._folder.post(replace(self.claim, folder=self._folder.identity))
            stale_bell.close()
            stale_file.close()


def sleep_until_change(
    entries: Sequence[QueueEntry],
    clock: Clock = time,
    bell: Bell | None = None,
    until: float = math.inf,
) -> None:
    """Block until one of these entries is ready to wake, `bell` rings, or it is `until`.

    With no entries, `until` must be given.
    """
    poller, wake_at = select.poll(), until
    if bell:
        poller.register(bell, select.POLLIN)
    for entry in entries:
        wake_at = min(wake_at, entry.wake_at)
        if not entry.is_retrying:
            poller.register(entry.bell, select.POLLIN)
    poller.poll(max(wake_at - clock.monotonic(), 0) * 1000)


def wake_front(folder: ClaimFolder, policy: Policy, now: float, also: Iterable[str] = ()) -> None:
    """Ring whoever is now at the front of the queue, whether or not they know it yet."""

    def is_responsive(claim: Claim) -> bool:
        checked = folder.check_waiter(claim)
        return checked is not None and not checked.unresponsive

    with contextlib.suppress(ConfigError):  # they look for themselves within a second
        scan = folder.scan()
        waiters = [claim for claim in scan.waiters if claim.id not in scan.holders]
        front = queue.front(queue.in_order(waiters, policy, now), is_responsive)
        for claim_id in {*(claim.id for claim in front), *also}:
            folder.ring(claim_id)
