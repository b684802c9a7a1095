"""A waiter's dealings with Redis: reading it, showing the wait there, and hearing of releases."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from admit.admission.device_reader import any_free_card_will_do
from admit.admission.grant import GOING_ON_LOCALLY
from admit.claims.folder import FolderScan
from admit.errors import PasswordRefused, Shortage, StoreDown, StoreError
from admit.machine.fair_share import publish_standing
from admit.machine.machine import Machine
from admit.machine.other_folders import goes_on_in_an_outage, look_for_other_folders
from admit.machine.reconcile import Reconciled, reconcile
from admit.model.claim import Claim
from admit.model.standing import Standing
from admit.model.timings import AVOID_SECONDS, RECONCILE_SECONDS_WHEN_FULL, SHOWN_FOR_TTLS
from admit.planner.usage import held_whole
from admit.util.clock import Clock

if TYPE_CHECKING:
    from admit.store.listener import Listener


class LastLook(NamedTuple):
    """What one wait last read in Redis, for the next wait of the same sweep to start from."""

    reconciled: Reconciled
    read_again_at: float


class RedisEntry:
    """One waiter's record in Redis, and what that waiter last read there.

    With no Redis it passes the folder's claims on, and does nothing else. It is for the waiter's
    own thread; the listener that it may start has another, which only rings the waiter's bell.
    """

    def __init__(self, machine: Machine, clock: Clock, earlier: LastLook | None = None) -> None:
        self._machine, self._clock = machine, clock
        self.last, self._read_again_at = earlier or (Reconciled([]), -math.inf)
        """The latest reading."""
        self._may_presume = earlier is not None
        self._has_looked = False
        self._listener: Listener | None = None
        self._shown_at = -math.inf
        self._shown: tuple[str, int, float] | None = None
        """The reason, the count and the kept quota that Redis was last told."""
        self.start_by: float | None = None
        """For Redis to be told with the next reason."""
        self._standing: Standing | None = None
        self._refused_at: dict[str, float] = {}
        self._avoided_until: dict[str, float] = {}

    def read(self, claim: Claim, scan: FolderScan) -> Reconciled:
        """The claims on the waiter's devices. A device that Redis keeps refusing counts as held.

        In an outage it raises StoreDown, unless `on_outage` says to go on.
        """
        now = self._clock.monotonic()
        jobs = [held for held in scan.held if held.has_process]
        full = held_whole(jobs, claim.ancestors).issuperset(claim.wait.candidates)
        is_news = scan.held != self.last.holders or scan.booked != self.last.booked
        is_news = is_news or not self._has_looked
        is_due, self._has_looked = now >= self._read_again_at, True
        if is_news and not (full and is_due) and self._can_presume(claim, scan):
            self.last = replace(
                self.last, holders=scan.held, booked=scan.booked, standing=(), is_presumed=True
            )
        elif not full or is_news or is_due:
            self._read_afresh(claim, scan)
        avoided = (uuid for uuid, until in self._avoided_until.items() if now < until)
        unknown = [Claim.of_unknown_holder(uuid, uuid) for uuid in avoided]
        return replace(self.last, holders=self.last.holders + unknown) if unknown else self.last

    @property
    def last_look(self) -> LastLook:
        return LastLook(self.last, self._read_again_at)

    def stop_presuming(self) -> None:
        self._may_presume = False

    def _can_presume(self, claim: Claim, scan: FolderScan) -> bool:
        """Whether to plan by the folder and the last look, which saves a round trip to Redis.

        That is safe where the only harm of old news is a commit that Redis refuses: the waiter has
        no rival, would not give up, and has nobody to preempt.
        """
        return (
            self._may_presume
            and bool(self.last.rules)
            and any_free_card_will_do(claim)
            and claim.request.max_wait is None
            and not self.last.policy.quota_keepers
            and (self.last.policy.max_gpus(claim.user) is None or self._is_fresh)
            and all(
                waiter.processes.holder_pid == claim.processes.holder_pid for waiter in scan.waiters
            )
            and (claim.request.preemptible or not any(c.request.preemptible for c in scan.held))
        )

    @property
    def _is_fresh(self) -> bool:
        return self._clock.monotonic() < self._read_again_at

    def note_refusal(self, uuid: str) -> None:
        """Note that Redis would not lease a device, and after two refusals plan without it.

        One refusal is a lost race. A second means that the plan misjudges the device.
        """
        now = self._clock.monotonic()
        if now - self._refused_at.get(uuid, -math.inf) < 2 * AVOID_SECONDS:
            self._avoided_until[uuid] = now + AVOID_SECONDS
        self._refused_at[uuid] = now

    def show_if_due(self, claim: Claim, reason: str, at_front: bool) -> str | None:
        """Call `show` once a TTL or on a new reason or count, and ignore an outage.

        At the front it is called every time if waiters of another folder must see this one.
        """
        contested = self.last.contested and at_front
        due = self._clock.monotonic() - self._shown_at > claim.ttl
        due = due or (reason, claim.wait.count, claim.wait.keeps_quota) != self._shown
        if (contested or due) and self._machine.has_redis and claim.request.max_wait != 0:
            with contextlib.suppress(StoreDown, PasswordRefused):
                return self.show(claim, reason, contested)
        return None

    def show(self, claim: Claim, reason: str, contested: bool = False) -> str:
        """Write the wait to Redis. Returns who has cancelled it there, if anyone has."""
        self._shown_at = self._clock.monotonic()
        self._shown = reason, claim.wait.count, claim.wait.keeps_quota
        seconds = SHOWN_FOR_TTLS * claim.ttl
        standing = self._standing if contested else None
        claim = claim.changed(reason=reason, start_by=self.start_by, standing=standing)
        cancelled_by, reply = self._machine.leases.wait(claim, seconds, contested)
        self._publish(claim.user, reply)
        return cancelled_by

    def withdraw(self, claim: Claim) -> None:
        if self._shown:
            with contextlib.suppress(StoreError):
                self._machine.leases.release(claim)

    def listen(self, claim: Claim, ring: Callable[[], None]) -> None:
        """Have `ring` called when a job in another claim folder releases one of its devices."""
        if not self._listener:
            from admit.store.listener import Listener

            redis, uuids = self._machine.connection, claim.wait.candidates
            with contextlib.suppress(Shortage):  # it still looks once a second
                self._listener = Listener(redis, map(redis.keys.device, uuids), ring)
        elif not self._listener.alive:  # the next look starts another
            self.stop_listening()

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.stop()
            self._listener = None

    def _publish(self, user: str, reply: Sequence[str | None]) -> None:
        """Pass the user's standing on to the claim folder, since jobs on other hosts change it."""
        if reply:
            from admit.store.recent_use import parse_standing

            self._standing = parse_standing(user, reply)
            publish_standing(self._machine, self._standing)

    def _read_afresh(self, claim: Claim, scan: FolderScan) -> None:
        machine = self._machine
        found = reconcile(machine, scan, claim.wait.candidates)
        if found.outage:
            found = replace(found, redis_ahead=self.last.redis_ahead)
        elif machine.has_redis:
            is_news = found.contested and not self.last.contested
            look_for_other_folders(machine, claim.wait.candidates, even_if_recent=is_news)
        self._publish(claim.user, found.standing)
        # A commit that timed out may have landed since, and would be in its own waiter's way.
        late = [holder for holder in found.holders if holder.id == claim.id]
        self.last = replace(found, holders=[c for c in found.holders if c.id != claim.id])
        pause = 0 if found.contested or found.outage else RECONCILE_SECONDS_WHEN_FULL
        self._read_again_at = self._clock.monotonic() + pause
        if found.outage and not goes_on_in_an_outage(machine, claim.wait.candidates):
            raise found.outage
        machine.note_outage(found.outage, GOING_ON_LOCALLY)
        for own in late:
            with contextlib.suppress(StoreDown):
                machine.leases.withdraw(replace(own, user=claim.user, token=own.token or own.id))
