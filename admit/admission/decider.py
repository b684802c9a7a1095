"""Running the planner for one waiter, on readings that are as fresh as the answer needs."""

from collections.abc import Sequence
from typing import NamedTuple

from admit.admission.device_reader import DeviceReader, any_free_card_will_do
from admit.claims.attribution import attribute
from admit.errors import Impossible, Unavailable
from admit.machine.machine import Machine
from admit.machine.reconcile import Reconciled
from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.timings import READINGS_PER_TURN, UNRESPONSIVE_AFTER
from admit.planner.deadlock import deadlocked_with
from admit.planner.plan import Plan, plan
from admit.util.clock import Clock


class Situation(NamedTuple):
    """A waiter's claim, and every other that can affect it, at one look."""

    claim: Claim
    ahead: list[Claim]
    """The live waiters before it in this claim folder."""
    reconciled: Reconciled
    """Its policy has the standings that `ahead` was found by."""


class Decision(NamedTuple):
    plan: Plan
    devices: list[Device]
    """The readings that it was made on."""
    clearing: bool
    """Whether a device that the waiter could use is busy only with a finished job's leftovers."""


class Decider:
    """Says what one waiter may take now. It is for that waiter's own thread.

    Every waiter runs the same plan, and leaves the devices that it grants to those ahead. So this
    also times their turns: a waiter that lets its turn go by is passed, like a stopped one.
    """

    def __init__(self, machine: Machine, reader: DeviceReader, clock: Clock) -> None:
        self._machine, self._reader, self._clock = machine, reader, clock
        self._turn_began_at: dict[str, float] = {}
        """By id, for the other waiters to which the last plan granted devices."""
        self.must_read = False
        """Set this after a grant has failed, so that the next is not made on old readings."""

    @property
    def turn_seconds(self) -> float:
        """How long another waiter may take over a grant. It has the same driver as this one."""
        return UNRESPONSIVE_AFTER + READINGS_PER_TURN * self._machine.probe.seconds_to_read

    def decide(self, situation: Situation, may_read: bool, recheck: bool) -> Decision:
        """Plan, after reading the driver if that is allowed and could change the answer.

        With `recheck`, a reading also looks for cards that were lost, renumbered or sliced anew.
        """
        claim, ahead, reconciled = situation
        devices, found = self._machine.probe.devices, None
        # With nobody to be fair to, the live check is the only reading that a grant needs.
        alone = not ahead and not reconciled.foreign_waiters and any_free_card_will_do(claim)
        if not may_read or (alone and not self.must_read):
            found = self._plan(situation, devices, passing=set())
        if not found or (may_read and claim.id not in found.grants):
            devices = self._reader.read(claim, reconciled.holders, recheck)
            found = self._plan_passing_the_late(situation, devices)
        self.must_read = False
        clearing = any(d.clearing and d.uuid in claim.wait.candidates for d in devices)
        return Decision(found, devices, clearing)

    def _plan_passing_the_late(self, situation: Situation, devices: list[Device]) -> Plan:
        """Ring each waiter whose turn has come, and plan without those whose turn has run out."""
        now, began_at, late = self._clock.monotonic(), dict[str, float](), set[str]()
        while True:
            found = self._plan(situation, devices, passing=late)
            others = found.grants.keys() - {situation.claim.id}
            for other in others - began_at.keys():
                began_at[other] = self._turn_began_at.get(other, now)
                if other not in self._turn_began_at:
                    self._machine.folder.ring(other)
            if not (newly_late := {o for o in others if now - began_at[o] > self.turn_seconds}):
                self._turn_began_at = began_at
                return found
            late |= newly_late

    def _plan(self, situation: Situation, devices: list[Device], passing: set[str]) -> Plan:
        claim, ahead, reconciled = situation
        may_preempt = any(holder.request.preemptible for holder in reconciled.holders)
        if may_preempt or any(other.request.share or other.parent for other in (claim, *ahead)):
            devices = attribute(devices, reconciled.holders)
        waiters = [
            waiter.changed(unresponsive=True) if waiter.id in passing else waiter
            for waiter in (*ahead, *reconciled.foreign_waiters)
        ]
        claims = [*reconciled.holders, *waiters, claim]
        return plan(devices, claims, reconciled.policy, self._clock.time(), reconciled.booked)


def check_for_deadlock(situation: Situation, devices: Sequence[Device]) -> None:
    """Raise if this request must give up, of several that wait for each other."""
    claim, ahead, reconciled = situation
    others = [*reconciled.holders, *ahead, *reconciled.foreign_waiters]
    if claim.wait.blocks and (leases := deadlocked_with(claim, devices, others, reconciled.policy)):
        raise (Impossible if claim.request.max_wait is None else Unavailable)(
            f"this would wait for ever for lease {leases[0].id} of {leases[0].who}, which in turn "
            "waits for a lease that this runs inside",
            "ask for all the devices at once, with -n",
        )
