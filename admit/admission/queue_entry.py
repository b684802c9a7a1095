"""A waiter's entry in the host's queue: its file, its heartbeat, its bell, and its sleep.

A waiter's **leader** is the nearest one ahead that shadows it (see `shadows.py`). With a leader
it can't be the next to start, so it only checks that the leader is still there. With none it is at
the **front**: every release rings its bell, and it reads the devices. So a long queue is cheap,
and a waiter that is stopped or killed holds nobody up.

The order changes with time and with recent use. So a waiter also checks that its leader is still
ahead, and one that leaves the front rings whoever is there now.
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
from typing import Any, NamedTuple

from admit.claims import clock_steps
from admit.claims.bell import Bell
from admit.claims.folder import ClaimFolder, FolderScan
from admit.errors import ConfigError
from admit.machine.fair_share import with_standings
from admit.model import timings
from admit.model.claim import BY_QUOTA, Claim
from admit.model.policy import Policy
from admit.model.standing import PROMOTE_AFTER
from admit.planner import queue, shadows
from admit.util.clock import Clock

# How far back a waiter dates its heartbeat, to have others pass it.
_STANDING_ASIDE_SECONDS = 60.0


class Wake(enum.Enum):
    """Why an entry's sleep has ended."""

    BELL = enum.auto()
    TIMER = enum.auto()


class Position(NamedTuple):
    """Where a waiter stands, by one scan of the folder."""

    scan: FolderScan
    ahead: list[Claim]
    """The live waiters before it."""
    policy: Policy
    """With the standings that this order was found by."""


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
        self._ordered_by = Policy()
        self._was_at_front = False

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

    def find_position(self, policy: Policy, foreign: Sequence[Claim] = ()) -> Position:
        """Scan the folder, and set `leader`. `foreign` are the waiters in other claim folders.

        Waiters behind this one can't affect it, so they are not checked for life.
        """
        self._restore()
        self._was_at_front |= self.bell.at_front
        while True:
            self._folder_changed_at = self._folder.changed_at()
            scan = self._folder.scan()
            policy = self._ordered_by = with_standings(self._folder, scan, policy, foreign)
            ahead = list(filter(None, map(self._folder.check_waiter, self._ahead(scan, policy))))
            responsive = (claim for claim in reversed(ahead) if not claim.wait.unresponsive)
            self.leader = next((c for c in responsive if shadows.shadows(c, self.claim)), None)
            newly_at_front = not self.leader and not self.bell.at_front
            self.bell.set_front(not self.leader)
            if not newly_at_front:  # else scan again: a release just now did not ring this bell
                return Position(scan, ahead, policy)

    def has_moved(self, position: Position) -> bool:
        """Whether a newer standing of its own user may change its position."""
        user, used = self.claim.user, position.policy
        has_rivals = any(claim.user != user for claim in position.scan.waiters)
        return has_rivals and self._folder.standings.own() not in (None, used.standings.get(user))

    def follow_promotion(self, position: Position) -> None:
        """Publish whether it is its user's oldest request that could run, and since when."""
        me, scan = self.claim, position.scan
        own = (c for c in scan.waiters if c.user == me.user and c.id not in scan.holders)
        older = (c for c in own if (c.since, c.id) < (me.since, me.id))
        live = filter(None, map(self._folder.check_waiter, older))
        self.amend(oldest_at=queue.oldest_at(me, live, self._clock.time()))

    def amend(self, **fields: Any) -> bool:
        """Publish those of these fields that differ from its claim's. Returns whether any did."""
        claim = self.claim
        changes = {
            key: value
            for key, value in fields.items()
            if value != getattr(claim.wait if hasattr(claim.wait, key) else claim, key)
        }
        if changes:
            with contextlib.suppress(OSError, ConfigError):  # on a full disk, others pass it late
                self.file.amend(**changes)
                if self.file.is_long:
                    stale, self.file = self.file, self._folder.post(self.claim)
                    stale.close()
        return bool(changes)

    def follow_plan(self, held_back: str | None, victims: tuple[str, ...] | None) -> None:
        """Publish what the plan has found, and wake those whom that concerns.

        `victims` is None unless it preempts. Those named stay so while their devices clear.
        """
        before = self.claim
        victims = () if victims is None else victims or before.wait.victims
        if changed := self.amend(held_back=held_back, victims=victims):
            self._folder.mark_preemptor(before.id, bool(victims))
            self._folder.touch()
            for victim in set(victims) - set(before.wait.victims):
                self._folder.ring(victim)
        left_the_front, self._was_at_front = self._was_at_front and self.leader, False
        # It may have led waiters that must now watch for themselves.
        if left_the_front or (changed and (victims or held_back == BY_QUOTA)):
            wake_front(self._folder, self._ordered_by, self._clock.time(), but=before.id)

    def _ahead(self, scan: FolderScan, policy: Policy) -> list[Claim]:
        """The scan's waiters that come before this one, alive or not."""
        me, now = self.claim, self._clock.time()
        others = [c for c in _waiters(self._folder, scan, policy, now) if c.id != me.id]
        in_order = queue.in_order([*others, me], policy, now)
        return in_order[: next(index for index, claim in enumerate(in_order) if claim is me)]

    def _still_leads(self, leader: Claim) -> bool:
        """Whether its leader, as just read again, still shadows it and is still ahead."""
        me, policy, standings = self.claim, self._ordered_by, self._folder.standings
        is_amended, self.leader = leader is not self.leader, leader
        if is_amended and not shadows.shadows(leader, me):
            return False
        if leader.user != me.user:
            policy = replace(
                policy, standings=standings.read(standings.names_of(me.user, leader.user))
            )
        elif me.wait.oldest_at is None and not is_amended:
            return True  # the commonest case, kept cheap: nothing can have lifted it past
        now = self._clock.time()
        return queue.rank(leader, policy, now) < queue.rank(me, policy, now)

    def may_sleep_on(self) -> bool:
        """Whether it can skip a look: its leader is still alive and ahead, and no rescan is due."""
        if not self.leader:
            return False
        leader = self._folder.check_waiter(self.leader)
        if (
            not leader
            or leader.wait.unresponsive
            or self.file.deleted
            or not self._still_leads(leader)
        ):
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
        if self.claim.wait.victims:
            self._folder.mark_preemptor(self.claim.id, False)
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
            self._folder.mark_preemptor(self.claim.id, bool(self.claim.wait.victims))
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


def wake_front(
    folder: ClaimFolder, policy: Policy, now: float, also: Iterable[str] = (), but: str = ""
) -> None:
    """Ring whoever is now at the front of the queue, whether or not they know it yet."""

    def as_it_is_now(claim: Claim) -> Claim | None:
        checked = folder.check_waiter(claim)
        return None if checked is None or checked.wait.unresponsive else checked

    with contextlib.suppress(ConfigError):  # they look for themselves within a second
        scan = folder.scan()
        policy = with_standings(folder, scan, policy)
        in_order = queue.in_order(_waiters(folder, scan, policy, now), policy, now)
        for claim_id in {*(c.id for c in shadows.front(in_order, as_it_is_now)), *also} - {but}:
            folder.ring(claim_id)


def _waiters(folder: ClaimFolder, scan: FolderScan, policy: Policy, now: float) -> list[Claim]:
    """A scan's waiters, with those just served that hold the place of their successors.

    Those old enough to have been promoted are read again, to see whether they have been.
    """
    soonest = min(filter(None, (s.promote_after for s in policy.standings.values())), default=None)
    old = now - min(soonest or PROMOTE_AFTER, PROMOTE_AFTER)
    waiters = (c for c in scan.waiters if c.id not in scan.holders or c.wait.successors)
    return [(folder.check_waiter(c) or c) if c.since <= old else c for c in waiters]
