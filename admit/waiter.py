"""The acquire loop: plan, take, and otherwise wait for something to change.

A waiter at the front of the queue reads NVML and is rung by every release. The rest doze: once a
second each beats its heart and checks on the one waiter just before it, so a long queue is cheap
and a stopped or killed waiter holds nobody up.
"""

import contextlib
import math
import random
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from admit import arrival
from admit.arrival import Asker
from admit.claim import Claim
from admit.device import Device
from admit.errors import (
    Cancelled,
    ConfigError,
    DriverError,
    Impossible,
    StoreDown,
    StoreError,
    Unavailable,
)
from admit.holding import Holding
from admit.host.folder import ASLEEP_AFTER, HEARTBEAT_SECONDS, Listing
from admit.host.place import Place, wake_front
from admit.host.processes import attribute
from admit.machine import Machine, Survey
from admit.planner import queue
from admit.planner.plan import Plan, plan
from admit.request import Request
from admit.taking import GOING_ON_LOCALLY, take
from admit.units import format_duration

if TYPE_CHECKING:
    from admit.store.listener import ReleaseListener

FALLBACK_COVERS = (DriverError, Impossible, Unavailable)
"""The failures that `fallback="cpu"` turns into a run with no GPU."""

# A job's memory can take a moment to clear, so after a ring the front looks again soon.
_FIRST_PAUSE = 0.05
_FIRST_BACK_OFF = 0.01
# A caller that asks again within this time reads only the devices that it might get.
_LAYOUT_SECONDS = 5.0
SURVEY_SECONDS_WHEN_FULL = 10.0
"""While this host's own jobs hold all that a waiter could use, Redis has no good news for it."""


class Waiter:
    """Use as `with Waiter(...) as waiter: holding = waiter.wait()`.

    Leaving the block hands the front of the queue on, which takes time: start the job first.
    If the block raises, the devices are released too.
    """

    def __init__(self, machine: Machine, request: Request, asker: Asker) -> None:
        self._machine, self._request, self._asker = machine, request, asker
        self._began = time.monotonic()
        self._place: Place | None = None
        self._holding: Holding | None = None
        self._parent: Claim | None = None
        self._shadow: Claim | None = None
        self._listener: ReleaseListener | None = None
        self._survey = Survey([], [])
        self._survey_again_at = 0.0
        self._turns: dict[str, float] = {}
        self._layout: tuple[str, ...] = ()
        self._reason = ""
        self._unsettled = False
        self._back_off = _FIRST_BACK_OFF
        self._checked_in_at = -math.inf
        self._checked_in_reason: str | None = None
        self._refresh_at = 0.0
        self._folder_changed_at = 0
        self._policy_checked = False

    def __enter__(self) -> "Waiter":
        return self

    def __exit__(self, error: object, *details: object) -> None:
        machine = self._machine
        machine.helper.pulse = lambda: None
        machine.rest_helper()
        self._listen(False)
        if error and self._holding:
            self._holding.release("failed")
        if not (place := self._place):
            return
        place.leave()
        if not self._holding:
            place.bell.remove()
            place.bell.close()
            machine.folder.remove_all_of(place.file.claim.id)
            if self._checked_in_reason is not None:
                with contextlib.suppress(StoreError):
                    machine.leases.release(place.file.claim)
        wake_front(machine.folder, machine.policy, also=self._next_to_start())

    def wait(self) -> Holding:
        just_read = time.monotonic() - self._machine.probe.read_whole_at > _LAYOUT_SECONDS
        place = self._arrive(read=just_read)
        rung, pause = True, _FIRST_PAUSE
        while True:
            try:
                if holding := self._look(place, rung, just_read):
                    return holding
            except (DriverError, ConfigError) as error:  # it worked at first, so it may again
                self._tell(str(error))
            except StoreDown as outage:
                self._sit_out(place, outage)
                continue
            just_read = False
            self._check_in(place)
            self._give_up_if_due()
            rung = self._doze(place, min(pause, HEARTBEAT_SECONDS))
            pause = _FIRST_PAUSE if rung else min(pause * 2, HEARTBEAT_SECONDS)

    def wake(self) -> None:
        """From any thread: have `Asker.gave_up` asked now."""
        if place := self._place:
            self._machine.folder.ring(place.file.claim.id)

    def _arrive(self, read: bool) -> Place:
        machine = self._machine
        arrived = time.time()
        machine.warm_up()
        self._parent = arrival.find_parent(machine, self._asker)
        claim = arrival.new_claim(machine, self._request, self._asker, self._parent)
        if read:
            machine.probe.read()
        claim = replace(claim, since=arrived, candidates=_uuids(self._candidates()))
        arrival.warn_of_ambiguity(machine, self._asker)
        machine.tidy(machine.folder.scan())
        self._place = Place(machine.folder, claim)
        machine.helper.pulse = self._place.beat
        return self._place

    def _candidates(self) -> list[Device]:
        devices, host = self._machine.probe.devices, self._machine.settings.host
        found = arrival.candidates(self._request, self._asker, self._parent, devices, host)
        self._layout = _uuids(devices)
        return found

    def _look(self, place: Place, rung: bool, just_read: bool) -> Holding | None:
        """Plan once, and take what the plan grants."""
        machine = self._machine
        rules = None
        while rules != machine.policy.values:  # they decide who is ahead, and a survey reads them
            rules = machine.policy.values
            listing, ahead = self._find_place(place)
            survey = self._take_survey(place, listing)
        fresh = rung or not self._shadow
        if fresh and not just_read:
            self._read_devices(place, survey)
        decision = self._plan(place.file.claim, ahead, fresh)
        if granted := decision.grants.get(place.file.claim.id):
            if fresh and (file := take(machine, place.file.claim, granted, survey)):
                self._holding = Holding(machine, file, place.bell, self._asker.environment)
                return self._holding
            if fresh:  # so that two rivals don't collide again, and a lasting refusal costs little
                time.sleep(random.uniform(0, self._back_off))
                self._back_off = min(self._back_off * 1.5, HEARTBEAT_SECONDS / 2)
            self._unsettled = True
            place.bell.ring()
            return None

        self._back_off = _FIRST_BACK_OFF
        self._unsettled = any(claim.started_at is None for claim in survey.holders)
        if self._shadow:
            machine.rest_helper()
            machine.probe.forget_use(_held_whole(survey.holders, place.file.claim))
        else:
            machine.helper.start()  # so that it is warm when the turn comes
        self._listen(survey.contested and not self._shadow)
        in_line = [claim for claim in ahead if not claim.asleep and claim.id not in decision.grants]
        rivals = sum(not set(c.candidates).isdisjoint(place.file.claim.candidates) for c in in_line)
        behind = f"; {rivals} ahead in the queue" if rivals else ""
        self._tell(decision.reasons[place.file.claim.id] + behind)
        self._refresh_at = time.monotonic() + 2 + len(ahead)
        return None

    def _find_place(self, place: Place) -> tuple[Listing, list[Claim]]:
        folder = self._machine.folder
        place.restore()
        while True:
            self._folder_changed_at = folder.changed_at()
            listing = folder.scan()
            ahead = place.ahead(listing, self._machine.policy)
            awake = (claim for claim in reversed(ahead) if not claim.asleep)
            self._shadow = next((c for c in awake if queue.shadows(c, place.file.claim)), None)
            newly_front = not self._shadow and not place.bell.at_front
            place.bell.set_front(not self._shadow)
            if not newly_front:  # else a release just before the mark would go unheard
                break
        claim = place.file.claim
        if any(name.endswith(".cancel") for owner, name in listing.extras if owner == claim.id):
            self._cancel_if(self._machine.cancelled_by(claim))
        return listing, ahead

    def _take_survey(self, place: Place, listing: Listing) -> Survey:
        machine, claim = self._machine, place.file.claim
        jobs = [held for held in listing.held if held.until is None]
        full = _held_whole(jobs, claim).issuperset(claim.candidates)
        if (
            full
            and time.monotonic() < self._survey_again_at
            and listing.held == self._survey.holders
        ):
            return self._survey
        survey = self._survey = machine.survey(listing, claim.candidates)
        quiet = not survey.contested and not survey.outage
        self._survey_again_at = time.monotonic() + SURVEY_SECONDS_WHEN_FULL * quiet
        if survey.outage and machine.settings.on_outage != "local":
            raise survey.outage
        machine.note_outage(survey.outage, GOING_ON_LOCALLY)
        # A commit that timed out may have landed since, and would be in its own waiter's way.
        for late in [holder for holder in survey.holders if holder.id == claim.id]:
            survey.holders.remove(late)
            with contextlib.suppress(StoreDown):
                machine.leases.withdraw(replace(late, user=claim.user, token=late.token or late.id))
        parent = self._parent
        if parent and all(holder.id != parent.id for holder in survey.holders):
            if not survey.outage or parent.folder == claim.folder:
                raise arrival.parent_has_ended(parent.id)
            survey.holders.append(parent)
        if not self._policy_checked and not survey.outage:
            self._policy_checked = True
            found = [device for device in machine.probe.devices if device.uuid in claim.candidates]
            arrival.check_policy(claim, found, machine.policy)
        return survey

    def _read_devices(self, place: Place, survey: Survey) -> None:
        probe, claim = self._machine.probe, place.file.claim
        # MIG can be sliced anew, so a GPU in that mode is always worth a look.
        unwanted = {
            d.uuid for d in probe.devices if d.uuid not in claim.candidates and not d.mig_mode
        }
        probe.read(skip=unwanted | _held_whole(survey.holders, claim))
        if _uuids(probe.devices) != self._layout:  # the live check may have seen it first
            try:
                found = self._candidates()
            except Impossible:
                if any(device.fault for device in probe.devices):
                    return  # between one layout and the next
                raise
            with contextlib.suppress(OSError):
                place.file.amend(candidates=_uuids(found))
            place.bell.ring()

    def _plan(self, claim: Claim, ahead: list[Claim], fresh: bool) -> Plan:
        """The plan, passing any waiter that has let its turn go by."""
        machine, holders = self._machine, self._survey.holders
        devices = machine.probe.devices
        if claim.request.share or any(other.request.share for other in ahead):
            devices = attribute(devices, holders)
        waiters = [*ahead, *self._survey.foreign_waiters]
        now, turns = time.monotonic(), dict[str, float]()
        while True:
            decision = plan(devices, [*holders, *waiters, claim], machine.policy, time.time())
            if not fresh:
                return decision
            for other in decision.grants.keys() - turns.keys() - {claim.id}:
                turns[other] = self._turns.get(other, now)
                if other not in self._turns:
                    machine.folder.ring(other)
            late = {
                other for other in decision.grants if now - turns.get(other, now) > ASLEEP_AFTER
            }
            if not late:
                self._turns = turns
                return decision
            waiters = [replace(w, asleep=True) if w.id in late else w for w in waiters]

    def _next_to_start(self) -> list[str]:
        """The waiters that the last readings have room for, so that they start side by side."""
        machine, claim = self._machine, self._holding and self._holding.claim
        holders = [*self._survey.holders, *([claim] if claim else [])]
        if len(_held_whole(holders, Claim(""))) >= len(machine.probe.devices):
            return []
        waiters = machine.folder.scan().waiters
        return list(
            plan(machine.probe.devices, holders + waiters, machine.policy, time.time()).grants
        )

    def _doze(self, place: Place, pause: float) -> bool:
        """Return when it is worth looking again, and say whether the bell rang."""
        folder = self._machine.folder
        while True:
            place.beat()
            seconds = HEARTBEAT_SECONDS if self._shadow else pause
            left = self._seconds_left()
            rung = place.bell.wait(min(seconds, left) if left > 0 else _FIRST_PAUSE)
            if self._asker.gave_up():
                raise Cancelled("the wait was called off")
            if rung or not self._shadow or self._seconds_left() <= 0:
                place.beat()
                return rung
            shadow = folder.check_waiter(self._shadow)
            if not shadow or shadow.asleep or place.file.deleted:
                return False
            if (
                time.monotonic() > self._refresh_at
                and folder.changed_at() != self._folder_changed_at
            ):
                return False
            self._check_in(place)

    def _sit_out(self, place: Place, outage: StoreDown) -> None:
        """Wait for Redis without holding up those who don't."""
        machine, claim = self._machine, place.file.claim
        if machine.settings.on_outage == "fail":
            raise StoreError(f"{outage}; start it, or set on_outage to local or wait") from None
        machine.note_outage(outage, "waiting for it")
        machine.helper.close()
        self._reason, self._unsettled = str(outage), False
        while True:
            place.stand_aside()
            self._give_up_if_due()
            if place.bell.wait(min(HEARTBEAT_SECONDS, self._seconds_left())):
                self._cancel_if(machine.cancelled_by(claim))
            if self._asker.gave_up():
                raise Cancelled("the wait was called off")
            with contextlib.suppress(StoreDown):
                # Not PING: a Redis that is out of memory answers that, and still takes no lease.
                self._checked_in_reason = ""
                self._cancel_if(machine.leases.wait(claim, 3 * claim.ttl, contested=False))
                return place.beat()

    def _check_in(self, place: Place) -> None:
        """Show the wait in Redis: rarely, unless waiters of another folder must see it."""
        machine, claim = self._machine, place.file.claim
        contested = self._survey.contested and not self._shadow
        due = time.monotonic() - self._checked_in_at > claim.ttl
        if not machine.namespace or self._request.max_wait == 0:
            return
        if contested or due or self._reason != self._checked_in_reason:
            self._checked_in_at, self._checked_in_reason = time.monotonic(), self._reason
            with contextlib.suppress(StoreDown):
                posted = replace(claim, reason=self._reason)
                self._cancel_if(machine.leases.wait(posted, 3 * claim.ttl, contested))

    def _listen(self, wanted: bool) -> None:
        if self._listener and not (wanted and self._listener.alive):
            self._listener.stop()
            self._listener = None
        elif wanted and not self._listener and self._place:
            from admit.store.listener import ReleaseListener

            uuids, ring = self._place.file.claim.candidates, self._place.bell.ring
            self._listener = ReleaseListener(self._machine.connection, uuids, ring)

    def _tell(self, reason: str) -> None:
        if reason != self._reason and self._request.max_wait != 0 and self._place:
            claim_id = self._place.file.claim.id
            say = self._asker.on_wait or self._machine.say
            say(f"{claim_id} is waiting for {self._request.wants()}: {reason}")
        self._reason = reason

    def _seconds_left(self) -> float:
        limit = self._request.max_wait
        return math.inf if limit is None else self._began + limit - time.monotonic()

    def _give_up_if_due(self) -> None:
        # A rival in the middle of claiming may yet back off, and losing a race is no answer.
        grace = 2 * ASLEEP_AFTER if self._unsettled else 0
        if self._seconds_left() + grace <= 0:
            limit = self._request.max_wait
            when = f"within {format_duration(limit)}" if limit else "now"
            reason = self._reason or "others were quicker"
            raise Unavailable(f"can't get {self._request.wants()} {when}: {reason}")

    @staticmethod
    def _cancel_if(user: str | None) -> None:
        if user:
            raise Cancelled(f"the wait was cancelled by {user}")


def _uuids(devices: list[Device]) -> tuple[str, ...]:
    return tuple(device.uuid for device in devices)


def _held_whole(holders: list[Claim], asker: Claim) -> set[str]:
    """The devices that no reading could make available to the asker."""
    rivals = (c for c in holders if c.holds_lease and not c.share_bytes and not c.parent)
    return {uuid for claim in rivals if claim.id not in asker.ancestors for uuid in claim.devices}
