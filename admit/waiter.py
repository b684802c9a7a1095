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
from admit.planner.usage import held_whole
from admit.presence import Presence
from admit.request import Request
from admit.taking import take
from admit.units import format_duration

FALLBACK_COVERS = (DriverError, Impossible, Unavailable)
"""The failures that `fallback="cpu"` turns into a run with no GPU."""

# A job's memory can take a moment to clear, so after a ring the front looks again soon.
_FIRST_PAUSE = 0.05
_FIRST_BACK_OFF = 0.01
# Behind this many, a waiter wakes half as often. Waking is nearly all that a long queue costs.
_FAR_BACK = 16
# A caller that asks again within this time reads only the devices that it might get.
_LAYOUT_SECONDS = 5.0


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
        self._presence = Presence(machine)
        self._turns: dict[str, float] = {}
        self._layout: tuple[str, ...] = ()
        self._reason = ""
        self._unsettled = False
        self._back_off = _FIRST_BACK_OFF
        self._refresh_at = self._lie_in = 0.0
        self._folder_changed_at = 0
        self._policy_checked = False

    def __enter__(self) -> "Waiter":
        return self

    def __exit__(self, error: object, *details: object) -> None:
        machine = self._machine
        machine.helper.pulse = lambda: None
        machine.rest_helper()
        self._presence.stop_listening()
        if error and self._holding:
            self._holding.release("failed")
        if not (place := self._place):
            return
        place.leave()
        if not self._holding:
            place.bell.remove()
            place.bell.close()
            machine.folder.remove_all_of(place.file.claim.id)
            self._presence.withdraw(place.file.claim)
        wake_front(machine.folder, machine.policy, also=self._next_to_start())

    def wait(self) -> Holding:
        place, just_read = self._arrive()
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
        """From any thread: have `Asker.on_wake` called now."""
        if place := self._place:
            self._machine.folder.ring(place.file.claim.id)

    def _last_readings_will_do(self) -> bool:
        """Whether they can give the candidates. A refusal must rest on fresh ones."""
        if time.monotonic() - self._machine.probe.read_whole_at < _LAYOUT_SECONDS:
            with contextlib.suppress(Impossible):
                return bool(self._candidates())
        return False

    def _arrive(self) -> tuple[Place, bool]:
        """Join the queue, and say whether that took a reading of the devices."""
        machine = self._machine
        arrived = time.time()
        machine.warm_up()
        self._parent = arrival.find_parent(machine, self._asker)
        claim = arrival.new_claim(machine, self._request, self._asker, self._parent)
        if read := not self._last_readings_will_do():
            machine.probe.read()
        claim = replace(claim, since=arrived, candidates=_uuids(self._candidates()))
        arrival.warn_of_ambiguity(machine, self._asker)
        machine.tidy(machine.folder.scan())
        self._place = Place(machine.folder, claim)
        machine.helper.pulse = self._place.beat
        return self._place, read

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
            machine.probe.forget_use(held_whole(survey.holders, place.file.claim))
        else:
            machine.helper.start()  # so that it is warm when the turn comes
        if survey.contested and not self._shadow:
            self._presence.listen(place.file.claim, place.bell.ring)
        else:
            self._presence.stop_listening()
        in_line = [claim for claim in ahead if not claim.asleep and claim.id not in decision.grants]
        rivals = sum(not set(c.candidates).isdisjoint(place.file.claim.candidates) for c in in_line)
        behind = f"; {rivals} ahead in the queue" if rivals else ""
        self._tell(decision.reasons[place.file.claim.id] + behind)
        self._refresh_at = time.monotonic() + 2 + len(ahead)
        self._lie_in = HEARTBEAT_SECONDS if self._shadow and rivals > _FAR_BACK else 0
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
        survey = self._presence.take_survey(claim, listing)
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
        probe.read(skip=unwanted | held_whole(survey.holders, claim))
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
        machine, holders = self._machine, self._presence.survey.holders
        devices = machine.probe.devices
        if claim.request.share or any(other.request.share for other in ahead):
            devices = attribute(devices, holders)
        waiters = [*ahead, *self._presence.survey.foreign_waiters]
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
        holders = [*self._presence.survey.holders, *([claim] if claim else [])]
        if len(held_whole(holders, Claim(""))) >= len(machine.probe.devices):
            return []
        waiters = machine.folder.scan().waiters
        return list(
            plan(machine.probe.devices, holders + waiters, machine.policy, time.time()).grants
        )

    def _doze(self, place: Place, pause: float) -> bool:
        """Return when it is worth looking again, and say whether the bell rang."""
        folder = self._machine.folder
        while True:
            place.beat(late_by=self._lie_in)
            seconds = HEARTBEAT_SECONDS + self._lie_in if self._shadow else pause
            left = self._seconds_left()
            rung = place.bell.wait(min(seconds, left) if left > 0 else _FIRST_PAUSE)
            self._asker.on_wake()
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
            self._asker.on_wake()
            with contextlib.suppress(StoreDown):
                # Not PING: a Redis that is out of memory answers that, and still takes no lease.
                self._cancel_if(self._presence.show(claim, ""))
                return place.beat()

    def _check_in(self, place: Place) -> None:
        self._cancel_if(self._presence.check_in(place.file.claim, self._reason, not self._shadow))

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
