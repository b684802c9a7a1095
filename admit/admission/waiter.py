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

from admit.admission import eligibility
from admit.admission.asker import Asker, also_holds, find_parent, new_claim, parent_has_ended
from admit.admission.grace import GRACE_SECONDS
from admit.admission.grant import take
from admit.admission.holder import Holder
from admit.admission.lookout import Lookout, any_free_card_will_do
from admit.admission.queue_entry import Place, wake_front
from admit.admission.redis_entry import Presence
from admit.claims.attribution import attribute
from admit.claims.folder import HEARTBEAT_SECONDS, UNRESPONSIVE_AFTER, FolderScan
from admit.errors import (
    Cancelled,
    ConfigError,
    DriverError,
    Impossible,
    PasswordRefused,
    Shortage,
    StoreDown,
    StoreError,
    Unavailable,
)
from admit.machine.machine import Machine, Reconciled
from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.request import Request
from admit.planner import queue
from admit.planner.plan import DRAINED, UNHEALTHY, Plan, plan
from admit.planner.usage import held_whole
from admit.util.units import format_duration

FALLBACK_COVERS = (DriverError, Impossible, Unavailable)
"""The failures that `fallback="cpu"` turns into a run with no GPU."""

# A job's memory can take a moment to clear, so after a ring the front looks again soon.
_FIRST_PAUSE = 0.05
_PAUSE_WHILE_CLEARING = 0.1
_FIRST_BACK_OFF = 0.01
# Behind this many, a waiter wakes half as often. Waking is nearly all that a long queue costs.
_FAR_BACK = 16
# A grant reads the devices, checks them again, and may lose one race.
_READINGS_PER_TURN = 3


class Waiter:
    """Use as `with Waiter(...) as waiter: holding = waiter.wait()`.

    Leaving the block hands the front of the queue on, which takes time: start the job first.
    If the block raises, the devices are released too.
    """

    def __init__(self, machine: Machine, request: Request, asker: Asker) -> None:
        self._machine, self._request, self._asker = machine, request, asker
        self._began = time.monotonic()
        self._place: Place | None = None
        self._holder: Holder | None = None
        self._parent: Claim | None = None
        self._shadow: Claim | None = None
        self._presence = Presence(machine)
        self._turns: dict[str, float] = {}
        self._lookout = Lookout(machine, self._candidates)
        self._reason = ""
        self._unsettled = self._clearing = self._must_read = False
        self._out_of_time_at: float | None = None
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
        if error and self._holder:
            self._holder.release("failed")
        if not (place := self._place):
            return
        place.leave()
        if not self._holder:
            place.bell.remove()
            place.bell.close()
            machine.folder.remove_all_of(place.file.claim.id)
            self._presence.withdraw(place.file.claim)
        wake_front(machine.folder, machine.policy, also=self._next_to_start())

    def wait(self) -> Holder:
        place = self._arrive()
        rung, pause = True, _FIRST_PAUSE
        while True:
            try:
                if holding := self._look(place, rung):
                    return holding
            except (DriverError, ConfigError, Shortage) as error:
                self._unsettled = False
                self._tell(str(error))  # it worked at first, so it may again
            except (StoreDown, PasswordRefused) as outage:
                if isinstance(outage, PasswordRefused) and not self._reason:
                    raise
                self._sit_out(place, outage)
                continue
            self._check_in(place)
            self._give_up_if_due()
            rung = self._doze(place, _PAUSE_WHILE_CLEARING if self._clearing else pause)
            pause = _FIRST_PAUSE if rung else min(pause * 2, HEARTBEAT_SECONDS)

    def wake(self) -> None:
        """From any thread: have `Asker.on_wake` called now."""
        if place := self._place:
            self._machine.folder.ring(place.file.claim.id)

    def _arrive(self) -> Place:
        """Join the queue."""
        machine, folder = self._machine, self._machine.folder
        machine.warm_up()
        folder.reopen_if_deleted()
        self._parent = find_parent(machine, self._asker)
        claim = new_claim(machine, self._request, self._asker, self._parent)
        claim = replace(claim, candidates=self._lookout.first_candidates(claim))
        eligibility.warn_of_ambiguity(machine, self._asker)
        scan = folder.scan()
        still_for = time.time() - folder.changed_at() / 1e9
        self._lookout.grace.nothing_released = still_for > GRACE_SECONDS and not scan.dead
        if self._asker.sweep is None:  # a sweep says so itself, and once
            eligibility.warn_of_missed_pool(machine, scan.held + scan.waiters)
        machine.tidy(scan)
        claim = replace(claim, also_holds=also_holds(claim, self._asker, scan.held))
        self._place = Place(folder, claim)
        machine.helper.pulse = self._place.beat
        return self._place

    def _candidates(self, devices: list[Device]) -> list[Device]:
        host = self._machine.settings.host
        return eligibility.candidates(self._request, self._asker, self._parent, devices, host)

    def _look(self, place: Place, rung: bool) -> Holder | None:
        """Plan once, and take what the plan grants."""
        machine = self._machine
        rules = None
        while rules != machine.policy.values:  # they decide who is ahead, and a survey reads them
            rules = machine.policy.values
            scan, ahead = self._find_place(place)
            survey = self._take_survey(place, scan)
        claim = place.file.claim
        fresh = rung or not self._shadow or self._seconds_left() <= 0
        devices = machine.probe.devices
        # With nobody to be fair to, the live check is the only reading that a grant needs.
        alone = not ahead and not survey.foreign_waiters and any_free_card_will_do(claim)
        decision = None
        if not fresh or (alone and not self._must_read):
            decision = self._plan(claim, ahead, devices, judge_turns=False)
        if not decision or (fresh and claim.id not in decision.grants):
            devices = self._lookout.read(claim, survey.holders, recheck=not rung)
            decision = self._plan(claim, ahead, devices, judge_turns=True)
        self._must_read = False
        self._clearing = any(d.clearing and d.uuid in claim.candidates for d in devices)
        if self._follow_layout(place):
            return self._look_again(place)
        if not (granted := decision.grants.get(claim.id)):
            return self._settle_down(place, decision, ahead, survey)
        if fresh:
            if file := take(machine, claim, granted, survey, self._presence.note_refusal):
                self._holder = Holder(machine, file, place.bell, self._asker.environment)
                return self._holder
            # So that two rivals don't collide again, and a lasting refusal costs little.
            time.sleep(random.uniform(0, self._back_off))
            self._back_off = min(self._back_off * 1.5, HEARTBEAT_SECONDS / 2)
        return self._look_again(place)

    def _look_again(self, place: Place) -> Holder | None:
        self._unsettled = self._must_read = True
        place.bell.ring()
        return None

    def _follow_layout(self, place: Place) -> bool:
        """Choose the candidates anew if the host's devices have changed, and say if they had."""
        if (found := self._lookout.new_candidates(place.file.claim)) is None:
            return False
        with contextlib.suppress(OSError):
            place.file.amend(candidates=found)
        return True

    def _settle_down(
        self, place: Place, decision: Plan, ahead: list[Claim], survey: Reconciled
    ) -> Holder | None:
        """Say why it waits, and prepare to sleep."""
        machine, claim = self._machine, place.file.claim
        self._back_off = _FIRST_BACK_OFF
        self._unsettled = self._clearing or any(map(self._is_in_doubt, survey.holders))
        in_line = [c for c in ahead if not c.unresponsive and c.id not in decision.grants]
        rivals = sum(not set(c.candidates).isdisjoint(claim.candidates) for c in in_line)
        states = {decision.states[u].name for u in claim.candidates if u in decision.states}
        self._lie_in = 0
        if self._shadow:
            machine.rest_helper()
            machine.probe.forget_use(held_whole(survey.holders, claim))
            if self._seconds_left() > 0:
                self._lookout.grace.forget()
            self._lie_in = HEARTBEAT_SECONDS if rivals > _FAR_BACK else 0
        elif states <= {DRAINED, UNHEALTHY} and not claim.parent:
            # The driver refuses a reset or a MIG switch while any client is open.
            machine.helper.close()
            machine.helper.reap(0.1)
            self._lie_in = HEARTBEAT_SECONDS
        else:
            machine.helper.start()  # so that it is warm when the turn comes
        if survey.contested and not self._shadow:
            self._presence.listen(claim, place.bell.ring)
        else:
            self._presence.stop_listening()
        behind = f"; {rivals} ahead in the queue" if rivals else ""
        self._tell(decision.reasons[claim.id] + behind)
        self._refresh_at = time.monotonic() + 2 + len(ahead)
        return None

    def _is_in_doubt(self, holder: Claim) -> bool:
        """Whether it may be gone in a moment: it is still claiming, or has just been killed."""
        if holder.started_at is None:
            return True
        folder = self._machine.folder
        watched = holder.has_stand_in and holder.folder == folder.identity
        return watched and self._seconds_left() <= 0 and not folder.has_holder(holder.id)

    def _find_place(self, place: Place) -> tuple[FolderScan, list[Claim]]:
        folder = self._machine.folder
        place.restore()
        while True:
            self._folder_changed_at = folder.changed_at()
            scan = folder.scan()
            ahead = place.ahead(scan, self._machine.policy)
            awake = (claim for claim in reversed(ahead) if not claim.unresponsive)
            self._shadow = next((c for c in awake if queue.shadows(c, place.file.claim)), None)
            newly_front = not self._shadow and not place.bell.at_front
            place.bell.set_front(not self._shadow)
            if not newly_front:  # else a release just before the mark would go unheard
                break
        claim = place.file.claim
        if any(name.endswith(".cancel") for owner, name in scan.extras if owner == claim.id):
            self._cancel_if(self._machine.cancelled_by(claim))
        return scan, ahead

    def _take_survey(self, place: Place, scan: FolderScan) -> Reconciled:
        machine, claim = self._machine, place.file.claim
        survey = self._presence.take_survey(claim, scan)
        parent = self._parent
        if parent and all(holder.id != parent.id for holder in survey.holders):
            if not survey.outage or parent.folder == claim.folder:
                raise parent_has_ended(parent.id)
            survey.holders.append(parent)
        if not self._policy_checked and not survey.outage:
            self._policy_checked = True
            found = [device for device in machine.probe.devices if device.uuid in claim.candidates]
            eligibility.check_policy(claim, found, machine.policy)
        return survey

    def _plan(
        self, claim: Claim, ahead: list[Claim], devices: list[Device], judge_turns: bool
    ) -> Plan:
        """The plan. With `judge_turns`, it passes any waiter that has let its turn go by."""
        machine, holders = self._machine, self._presence.holders
        if claim.request.share or any(other.request.share for other in ahead):
            devices = attribute(devices, holders)
        waiters = [*ahead, *self._presence.survey.foreign_waiters]
        now, turns = time.monotonic(), dict[str, float]()
        while True:
            decision = plan(devices, [*holders, *waiters, claim], machine.policy, time.time())
            if not judge_turns:
                return decision
            for other in decision.grants.keys() - turns.keys() - {claim.id}:
                turns[other] = self._turns.get(other, now)
                if other not in self._turns:
                    machine.folder.ring(other)
            late = {o for o in decision.grants if now - turns.get(o, now) > self._turn_seconds()}
            if not late:
                self._turns = turns
                return decision
            waiters = [replace(w, unresponsive=True) if w.id in late else w for w in waiters]

    def _turn_seconds(self) -> float:
        """How long another waiter may take over a grant. It has the same driver as this one."""
        return UNRESPONSIVE_AFTER + _READINGS_PER_TURN * self._machine.probe.seconds_to_read

    def _next_to_start(self) -> list[str]:
        """The waiters that the last readings have room for, so that they start side by side."""
        machine, claim = self._machine, self._holder and self._holder.claim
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
            seconds = (HEARTBEAT_SECONDS if self._shadow else pause) + self._lie_in
            left = self._seconds_left()
            rung = place.bell.wait(min(seconds, left) if left > 0 else _FIRST_PAUSE)
            self._asker.on_wake()
            if rung or not self._shadow or self._seconds_left() <= 0:
                place.beat()
                return rung
            shadow = folder.check_waiter(self._shadow)
            if not shadow or shadow.unresponsive or place.file.deleted:
                return False
            if (
                time.monotonic() > self._refresh_at
                and folder.changed_at() != self._folder_changed_at
            ):
                return False
            self._check_in(place)

    def _sit_out(self, place: Place, outage: StoreError) -> None:
        """Wait for Redis without holding up those who don't."""
        machine, claim = self._machine, place.file.claim
        if machine.settings.on_outage == "fail":
            if isinstance(outage, PasswordRefused):
                raise outage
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
            with contextlib.suppress(StoreDown, PasswordRefused):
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
        """Losing a race is no answer, nor is a card that is about to be free: those get longer."""
        if self._seconds_left() > 0:
            return
        now = time.monotonic()
        self._out_of_time_at = self._out_of_time_at or now
        overtime = GRACE_SECONDS + 2 * self._turn_seconds() if self._unsettled else 0
        if now - self._out_of_time_at >= overtime:
            limit = self._request.max_wait
            when = f"within {format_duration(limit)}" if limit else "now"
            reason = self._reason or "others were quicker"
            raise Unavailable(f"can't get {self._request.wants()} {when}: {reason}")

    @staticmethod
    def _cancel_if(user: str | None) -> None:
        if user:
            raise Cancelled(f"the wait was cancelled by {user}")
