"""One request, from joining the host's queue to its grant.

Each time that a waiter wakes and can't sleep on behind its leader, it **looks**:

1. Take stock: scan the claim folder, and reconcile it with Redis (`queue_entry`, `redis_entry`).
2. Decide: read the devices if need be, and run the planner (`decider`).
3. Try the grant, if the plan made one: claim, lease, live check (`grant`).
4. Otherwise prepare to sleep: say why it waits, and set when it wakes.
"""

import time
from dataclasses import replace

from admit import errors, release
from admit.admission import eligibility, policy_checks
from admit.admission.deadline import Deadline
from admit.admission.decider import Decider, Decision, Situation, check_for_deadlock
from admit.admission.device_reader import DeviceReader
from admit.admission.grant import take
from admit.admission.holder import Holder, Terms
from admit.admission.nesting import find_place, nesting_note, parent_has_ended, say_once
from admit.admission.queue_entry import Position, QueueEntry, Wake, sleep_until_change, wake_front
from admit.admission.redis_entry import LastLook, RedisEntry
from admit.admission.request_claim import also_holds, blocked_leases, new_claim
from admit.admission.request_context import RequestContext
from admit.machine.fair_share import publish_standing, with_standings
from admit.machine.machine import Machine
from admit.machine.owners import check_guest, is_at_home
from admit.machine.permissions import Cancellations
from admit.machine.reconcile import Reconciled, clean_up
from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.request import Request
from admit.model.timings import FAR_BACK, GRACE_SECONDS
from admit.planner.explanation import explain, rivals_ahead, with_advice
from admit.planner.holdings import DRAINED, UNHEALTHY
from admit.planner.hosts import not_before
from admit.planner.keeping import LONGEST_YIELD
from admit.planner.plan import Plan, plan, start_by
from admit.planner.usage import held_whole
from admit.util.clock import Clock
from admit.util.moments import format_in_full, format_moment

_MINUTE = 59.999
"""Added to a time that is shown to the minute, so that it is rounded up."""


class Waiter:
    """Waits for one request's devices: `with Waiter(...) as waiter: holder = waiter.wait()`.

    Leaving the block hands the front of the queue on, which takes time, so start the job first.
    If the block raises, the devices are released too.

    To hold several waits in one thread, call `step` on each in place of `wait`, and then
    `sleep_until_change` on their entries. They may share a `Machine`.

    A caller that asks again and again can pass the `last_look` of its `earlier` wait.

    All of it is for one thread, except `wake`.
    """

    def __init__(
        self,
        machine: Machine,
        request: Request,
        context: RequestContext,
        clock: Clock = time,
        earlier: LastLook | None = None,
    ) -> None:
        self._machine, self._request, self._context, self._clock = machine, request, context, clock
        self._deadline = Deadline(request, clock)
        self._redis = RedisEntry(machine, clock, earlier)
        self._reader = DeviceReader(machine, self._candidates, clock)
        self._decider = Decider(machine, self._reader, clock)
        self._parent: Claim | None = None
        self._claim_id: str | None = None
        self._entry: QueueEntry | None = None
        self._holder: Holder | None = None
        self._reason = ""
        self._policy_checked = False
        self._follows_a_wait = earlier is not None
        self.could_preempt = False
        """Whether its last plan found victims. It names them unless its job is on offer."""

    def __enter__(self) -> "Waiter":
        return self

    def __exit__(self, error: object, *details: object) -> None:
        machine, entry = self._machine, self._entry
        machine.rest_helper(self)
        self._redis.stop_listening()
        if error and self._holder:
            self._holder.release("failed")
        if not entry:
            if self._claim_id:  # a signal may have come between any two steps of joining
                machine.folder.remove_all_of(self._claim_id)
            return
        machine.helper.pulses.discard(entry.beat)
        entry.leave()
        if not self._holder:
            entry.bell.remove()
            entry.bell.close()
            machine.folder.remove_all_of(entry.claim.id)
            self._redis.withdraw(entry.claim)
        elif self._holder.claim.is_charged:
            publish_standing(machine)
        policy = self._redis.last.policy
        wake_front(machine.folder, policy, self._clock.time(), also=self._next_to_start())

    @property
    def entry(self) -> QueueEntry:
        """Its entry in the queue, which it joins on first use. That may raise Impossible."""
        self._entry = self._entry or self._join_queue()
        return self._entry

    @property
    def has_joined(self) -> bool:
        return self._entry is not None

    @property
    def reason(self) -> str:
        """Why it waits. Empty until it has had to wait."""
        return self._reason

    @property
    def last_look(self) -> LastLook:
        return self._redis.last_look

    @property
    def bookings_in_the_way(self) -> list[Claim]:
        """Those that its job would run into, if it started now."""
        gone_by = self._clock.time() + self.entry.claim.seconds_to_clear
        return [claim for claim in self._redis.last.booked if (claim.begins_at or 0) < gone_by]

    @property
    def nesting_note(self) -> str:
        return nesting_note(self._parent, self._context)

    def wait(self) -> Holder:
        entries = [self.entry]
        while not (holder := self.step()):
            sleep_until_change(entries, self._clock)
        return holder

    def step(self) -> Holder | None:
        """Do whatever is due, and return the holder once the devices are won.

        It never waits for devices, though it may wait for an answer from the driver or Redis. It
        raises Unavailable, Impossible or Cancelled when the wait is over with no grant.
        """
        entry = self.entry
        if self._holder or not (wake := entry.wake()):
            return self._holder
        self._context.on_wake()
        rung, seconds_left = wake is Wake.BELL, self._deadline.seconds_left
        if entry.stands_aside:
            self._see_if_redis_is_back(rung)
        elif not rung and seconds_left > 0 and entry.may_sleep_on():
            entry.sleep(seconds_left)
            self._show_in_redis()
        else:
            self._look_despite_faults(rung)
        if self._holder:
            self._tell_of_nesting()
        return self._holder

    def wake(self) -> None:
        """From any thread: have `RequestContext.on_wake` called now."""
        if entry := self._entry:
            self._machine.folder.ring(entry.claim.id)

    def _join_queue(self) -> QueueEntry:
        machine, folder = self._machine, self._machine.folder
        machine.warm_up()
        release.run_from_copy(machine.settings.state_dir)
        folder.reopen_if_deleted()
        self._parent, context = find_place(machine, self._request, self._context)
        self._context = context
        claim = new_claim(machine, self._request, context, self._parent, self._clock.time())
        claim = claim.changed(**self._wait_among(self._reader.first_candidates(claim)))
        eligibility.warn_of_ambiguity(machine, context)
        scan = folder.scan()
        unchanged_for = time.time() - folder.changed_at() / 1e9
        self._reader.grace.nothing_released = unchanged_for > GRACE_SECONDS and not scan.dead
        if not context.sweep and not context.submitted:  # those give it themselves, and only once
            eligibility.warn_of_missed_pool(machine, scan.held + scan.waiters)
        clean_up(machine, scan)
        if not self._follows_a_wait:  # its grants and releases have kept the standing current
            publish_standing(machine)  # first, or a heavy user would seem a newcomer for a moment
        claim = replace(claim, also_holds=also_holds(claim, context, scan.held))
        claim = claim.changed(blocks=blocked_leases(claim, context, scan.held))
        self._claim_id = claim.id
        entry = self._entry = QueueEntry(folder, claim, self._clock)
        machine.helper.pulses.add(entry.beat)
        return entry

    def _candidates(self, devices: list[Device]) -> list[Device]:
        host = self._machine.settings.host
        return eligibility.candidates(self._request, self._context, self._parent, devices, host)

    def _look_despite_faults(self, rung: bool) -> None:
        """Look, and give up if the deadline has passed. Faults that may heal are waited out."""
        may_change_soon = False
        try:
            may_change_soon = self._look(rung)
        except (errors.DriverError, errors.ConfigError, errors.Shortage) as error:
            self._tell(str(error))  # it worked when this waiter joined, so it may again
            self.entry.sleep(self._deadline.seconds_left)
        except (errors.StoreDown, errors.PasswordRefused) as outage:
            self._stand_aside_for(outage)
            return
        if not self._holder:
            self._show_in_redis()
            overtime = GRACE_SECONDS + 2 * self._decider.turn_seconds if may_change_soon else 0
            if self.entry.claim.wait.victims:  # jobs have been ended for it
                overtime = LONGEST_YIELD
            self._deadline.give_up_if_passed(self._advised(self._reason), overtime)

    def _look(self, rung: bool) -> bool:
        """Plan once, and take what the plan grants or else set the next wake.

        Returns whether a refusal may be reversed in a moment: a race was lost, or a card is about
        to be free. Giving up on that would make `--no-wait` fail on a free card.
        """
        self.entry.beat()
        position, situation = self._take_stock()
        may_read = rung or not self.entry.leader or self._deadline.has_passed
        decision = self._decider.decide(situation, may_read, recheck=not rung)
        granted = decision.plan.grants.get(situation.claim.id)
        if self._follow_new_layout() or (granted and not may_read):
            self._look_again()
        elif not granted:
            check_for_deadlock(situation, decision.devices)
            self._publish(position, decision.plan, may_read)
            self._prepare_to_sleep(situation, decision)
            return decision.clearing or any(map(self._may_be_leaving, situation.reconciled.holders))
        elif (delay := not_before(situation.claim, decision.plan) - self._clock.time()) > 0:
            self.entry.sleep(delay, clearing=True)
        elif not self._try_grant(situation, granted):
            self._redis.stop_presuming()
            self._look_again(after_lost_race=not situation.reconciled.is_presumed)
        return True

    def _take_stock(self) -> tuple[Position, Situation]:
        """Find the claims that can affect this one. Raises if it is cancelled or now impossible."""
        entry, last = self.entry, self._redis.last
        position = entry.find_position(last.policy, last.foreign_waiters)
        if position.scan.has_cancellation(entry.claim.id):
            self._end_if_cancelled_here()
        reconciled = self._with_parent(self._redis.read(entry.claim, position.scan))
        policy, foreign = reconciled.policy, reconciled.foreign_waiters
        if not self._policy_checked:
            self._policy_checked = not reconciled.outage  # Redis may have newer rules
            found = [
                d for d in self._machine.probe.devices if d.uuid in entry.claim.wait.candidates
            ]
            policy_checks.check_policy(entry.claim, found, policy, self._context)
        request = policy_checks.with_time_limit(self._request, entry.claim, self._parent, policy)
        check_guest(entry.claim, policy)  # at every look, since a host may gain owners meanwhile
        entry.amend(at_home=is_at_home(entry.claim.user, policy))
        # Redis has only now been read, and may have changed who is ahead or who leads.
        if entry.amend(request=request) or foreign or entry.has_moved(position):
            position = entry.find_position(policy, foreign)._replace(scan=position.scan)
        order = position.policy
        policy = replace(policy, standings=order.standings, by_arrival=order.by_arrival)
        return position, Situation(entry.claim, position.ahead, replace(reconciled, policy=policy))

    def _publish(self, position: Position, found: Plan, has_read: bool) -> None:
        """Tell the other waiters, and any victims, what a plan that granted nothing has found."""
        entry, claim = self.entry, self.entry.claim
        victims = found.victims.get(claim.id)
        if victims and not has_read and not claim.wait.victims:
            victims = None  # no job is ended on old readings; a waiter ahead preempts first
        self.could_preempt = bool(victims)
        entry.follow_plan(found.held_back.get(claim.id), None if claim.wait.is_offered else victims)
        kept, gone_by = found.keeps_quota.get(claim.id, 0.0), found.gone_by.get(claim.id)
        entry.amend(keeps_quota=kept, gone_by=gone_by)
        entry.follow_promotion(position)

    def _with_parent(self, reconciled: Reconciled) -> Reconciled:
        """Check that a nested request's enclosing lease still holds, or raise Impossible.

        A parent in another claim folder can't be seen in an outage, and is taken to be there.
        """
        parent = self._parent
        if not parent or any(c.id == parent.id for c in (*reconciled.holders, *reconciled.booked)):
            return reconciled
        if not reconciled.outage or parent.is_booking or parent.folder == self.entry.claim.folder:
            raise parent_has_ended(parent.id, self._context)
        return replace(reconciled, holders=[*reconciled.holders, parent])

    def _follow_new_layout(self) -> bool:
        """Choose the candidates anew if the host's devices have changed. Returns whether so."""
        if (found := self._reader.new_candidates(self.entry.claim)) is None:
            return False
        self.entry.amend(**self._wait_among(found))
        return True

    def _wait_among(self, candidates: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        """The fields of a `Wait` that follow from its candidates."""
        avoids, shuns, may_go_elsewhere = self._context.avoidance
        needed = 0 if may_go_elsewhere else self._request.most or len(candidates)
        while shuns and len(set(candidates) - set(shuns)) < needed:
            shuns = shuns[:-1]
        return {"candidates": candidates, "avoids": avoids, "shuns": shuns}

    def _try_grant(self, situation: Situation, uuids: tuple[str, ...]) -> bool:
        machine, (claim, _, reconciled) = self._machine, situation
        if file := take(machine, claim, uuids, reconciled, self._redis.note_refusal):
            terms = Terms(reconciled.policy, self._context.environment, machine.probe.devices)
            self._holder = Holder(machine, file, self.entry.bell, terms)
        return file is not None

    def _look_again(self, after_lost_race: bool = False) -> None:
        self._decider.must_read = True
        self.entry.retry(after_lost_race)

    def _prepare_to_sleep(self, situation: Situation, decision: Decision) -> None:
        """Say why it waits, keep only the handles that it will need, and set the next wake."""
        release.make_copy()  # only now, so that the copying costs it no place in the queue
        entry, (claim, ahead, reconciled), found = self.entry, situation, decision.plan
        rivals, now = len(rivals_ahead(found, claim)), self._clock.time()
        states = {found.states[uuid].name for uuid in claim.wait.candidates if uuid in found.states}
        out_of_service = states <= {DRAINED, UNHEALTHY} and not claim.parent
        self._hold_or_free_the_driver(situation, out_of_service)
        if reconciled.contested and not entry.leader:
            self._redis.listen(claim, entry.bell.ring)
        else:
            self._redis.stop_listening()
        reason = explain(found, claim, reconciled.policy, now, format_in_full)
        holders, booked = reconciled.holders, reconciled.booked
        moment = self._redis.start_by = start_by(claim, decision.devices, holders, now, booked)
        is_booked = any(booking.id == claim.parent for booking in booked)
        if moment and moment > now and claim.id not in found.victims and not is_booked:
            what = "holders and bookings" if self.bookings_in_the_way else "holders"
            reason += f"; the present {what} are gone by {format_moment(moment + _MINUTE)}"
        self._tell(reason)
        entry.settle(len(ahead), rivals > FAR_BACK if entry.leader else out_of_service)
        entry.sleep(self._deadline.seconds_left, decision.clearing)

    def _hold_or_free_the_driver(self, situation: Situation, out_of_service: bool) -> None:
        """Keep the NVML helper warm only at the front of the queue, with a device to wait for."""
        machine, claim = self._machine, situation.claim
        if self.entry.leader:
            machine.rest_helper(self)
            machine.probe.forget_use(held_whole(situation.reconciled.holders, claim.ancestors))
            if not self._deadline.has_passed:
                self._reader.grace.forget()
        elif out_of_service:
            # The driver refuses a reset or a MIG switch while any client has it open.
            machine.rest_helper(self, even_if_kept=True)
            machine.helper.reap(0.1)
        else:
            machine.keep_helper_ready(self)

    def _may_be_leaving(self, holder: Claim) -> bool:
        """Whether a holder may be gone in a moment: it can still back off, or was just killed."""
        if not holder.is_started:
            return True
        folder = self._machine.folder
        watched = holder.processes.has_stand_in and holder.folder == folder.identity
        return watched and self._deadline.has_passed and not folder.holder_is_alive(holder.id)

    def _stand_aside_for(self, outage: errors.StoreError) -> None:
        """Begin to wait for Redis, without holding up the waiters that go on without it."""
        machine, fails = self._machine, self._machine.settings.on_outage == "fail"
        # A password that has worked during this wait may be in the middle of a change.
        if isinstance(outage, errors.PasswordRefused) and (fails or not self._reason):
            raise outage
        if fails:
            raise errors.StoreError(
                outage.cause, "start it, or set on_outage to local or wait"
            ) from None
        why = ", since another claim folder reaches these devices too"
        is_forced = machine.settings.on_outage == "local" and isinstance(outage, errors.StoreDown)
        machine.note_outage(outage, "waiting for it" + (why if is_forced else ""))
        machine.rest_helper(self, even_if_kept=True)
        self._reason = str(outage)
        self._stand_aside()

    def _see_if_redis_is_back(self, rung: bool) -> None:
        if rung:
            self._end_if_cancelled_here()
        try:
            # Not PING: a Redis that is out of memory answers that, and still takes no lease.
            _end_if_cancelled_by(self._redis.show(self.entry.claim, ""))
        except (errors.StoreDown, errors.PasswordRefused):
            self._stand_aside()
        else:
            self.entry.retry()

    def _stand_aside(self) -> None:
        self.entry.stand_aside(self._deadline.seconds_left)
        self._deadline.give_up_if_passed(self._reason)

    def _show_in_redis(self) -> None:
        entry = self.entry
        _end_if_cancelled_by(self._redis.show_if_due(entry.claim, self._reason, not entry.leader))

    def _end_if_cancelled_here(self) -> None:
        _end_if_cancelled_by(Cancellations(self._machine).asked_by(self.entry.claim.id))

    def _tell(self, reason: str) -> None:
        """Say why it waits, if that has changed."""
        if reason != self._reason and self._request.max_wait != 0:
            say = self._context.on_wait or self._machine.say
            wants = self._request.wants()
            say(f"{self.entry.claim.id} is waiting for {wants}: {self._advised(reason)}")
            self._tell_of_nesting()
        self._reason = reason

    def _advised(self, reason: str) -> str:
        claim = self.entry.claim
        return with_advice(reason, claim, claim.wait.gone_by, self._clock.time())

    def _tell_of_nesting(self) -> None:
        if self.nesting_note:
            say_once(self._machine.say, self.nesting_note)

    def _next_to_start(self) -> list[str]:
        """The ids of the waiters that the last readings have room for.

        Ringing them all lets them start side by side, not one after another.
        """
        devices, last = self._machine.probe.devices, self._redis.last
        holders = [*last.holders, *([self._holder.claim] if self._holder else [])]
        if len(held_whole(holders)) >= len(devices):
            return []
        scan = self._machine.folder.scan()
        policy = with_standings(self._machine.folder, scan, last.policy)
        found = plan(devices, holders + scan.waiters, policy, self._clock.time(), scan.booked)
        return list(found.grants)


def _end_if_cancelled_by(user: str | None) -> None:
    if user:
        raise errors.Cancelled(f"the wait was cancelled by {user}")
