"""The one decision: who gets which devices now, and why each of the rest waits."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from admit.model.claim import BY_DEVICES, BY_QUOTA, Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.planner import preemption, queue, usage
from admit.planner.calendar import Booked
from admit.planner.estimates import estimate
from admit.planner.holdings import BUSY, FREE, LEASED, UNSEEN, USABLE, Holdings, State
from admit.planner.keeping import Keeper, Keeping
from admit.planner.quota import Quotas

_MOST_HOLDERS_NAMED = 2
_IN_USE = "in use"
_SHUNNED = State(BUSY, "passed over, since this work has failed on it")


@dataclass
class Plan:
    """What `plan` has decided. Devices go by UUID, and waiters by the ids of their claims."""

    states: dict[str, State] = field(default_factory=dict)
    """Before any grant. A kept device is free."""
    queue: list[Claim] = field(default_factory=list)
    grants: dict[str, tuple[str, ...]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """For every waiter, what stands between it and its devices. See also `explanation`."""
    kept_for: dict[str, Claim] = field(default_factory=dict)
    """The waiter for which each free device is kept, if it is."""
    victims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each waiter that can start by preempting, the ids of the holders still to end."""
    held_back: dict[str, str] = field(default_factory=dict)
    """What each waiter's `Claim.held_back` should be, where it is not None."""
    keeps_quota: dict[str, float] = field(default_factory=dict)
    """The same for `keeps_quota`."""
    ready_at: dict[str, float] = field(default_factory=dict)
    """For each overdue waiter that keeps devices, its `Estimate.ready_at`."""
    gone_by: dict[str, float] = field(default_factory=dict)
    """What each waiter's `Wait.gone_by` should be, where it is not None."""
    booked_from: dict[str, float] = field(default_factory=dict)
    """When the first booking begins that a waiter's reason speaks of."""


def plan(
    devices: Sequence[Device],
    claims: Iterable[Claim],
    policy: Policy,
    now: float,
    booked: Sequence[Claim] = (),
) -> Plan:
    """Serve the waiters among the live `claims` in order, each from what the earlier ones left.

    `booked` are the bookings that have not begun, the soonest first.
    """
    claims = list(claims)
    # A `.wait` file outlasts its grant for a moment, in which it stands only for its successors.
    holders = {claim.id for claim in claims if not claim.waiting}
    waiters = [claim for claim in claims if claim.id not in holders]
    allocation = _Allocation(devices, claims, booked, policy, now)
    result = allocation.result
    result.queue = queue.in_order(waiters, policy, now)
    successors = [c for c in claims if c.waiting and c.id in holders and not c.wait.unresponsive]
    for claim in result.queue:
        for served in [c for c in successors if queue.successor_is_ahead(c, claim, policy, now)]:
            successors.remove(served)
            allocation.set_aside_for_successors(served)
        result.reasons[claim.id] = allocation.serve(claim)
        if claim.wait.successors and claim.id in result.grants:
            successors.append(claim)
    granted = {uuid for uuids in result.grants.values() for uuid in uuids}
    for uuid, state in result.states.items():
        keeper = allocation.keeping.first_keeper(None, uuid)
        if keeper and state is USABLE and uuid not in granted:
            result.kept_for[uuid] = keeper
    return result


def start_by(
    claim: Claim,
    devices: Sequence[Device],
    holders: Sequence[Claim],
    now: float,
    booked: Sequence[Claim] = (),
) -> float | None:
    """When the present holders and bookings are out of a waiter's way, or None if not known.

    It is 0 if none is in its way.
    """
    holdings = Holdings(devices, holders)
    states, fewest, _ = prospect_of(holdings, claim)
    moment = estimate(holdings, Booked(booked, holdings), claim, states, fewest, now).start_by
    return moment if moment < math.inf else None


def fewest_for(holdings: Holdings, claim: Claim) -> int:
    """How many devices a waiter needs, which for `-n all` depends on those in service."""
    return prospect_of(holdings, claim).fewest


def may_keep(claim: Claim, devices: Sequence[Device], claims: Iterable[Claim]) -> bool:
    """Whether the devices that `claim` has just taken are still right for it."""
    holdings = Holdings(devices, [other for other in claims if other.id != claim.id])
    return all(holdings.state_for(claim, uuid) is USABLE for uuid in claim.devices)


class Prospect(NamedTuple):
    """How one waiter finds its devices, and how many of them it asks for."""

    states: dict[str, State]
    fewest: int
    most: int | None


def prospect_of(holdings: Holdings, claim: Claim) -> Prospect:
    states = {uuid: holdings.state_for(claim, uuid) for uuid in claim.wait.candidates}
    in_service = [uuid for uuid, state in states.items() if state.name in (FREE, LEASED, BUSY)]
    states |= {uuid: _SHUNNED for uuid in claim.wait.shuns if uuid in in_service}
    if any(holdings.devices[uuid].kind == "mig" for uuid in in_service):
        return Prospect(states, 1, 1)
    return Prospect(states, claim.request.fewest or max(len(in_service), 1), claim.request.most)


def _is_in_use(state: State) -> bool:
    return state.name == LEASED or (state.reason or "").startswith(usage.BY_OUTSIDER)


def _booked_by(booking: Claim) -> str:
    if not booking.is_drain:
        return f"booked by {booking.who}"
    return f"to be drained by {booking.user}" + f": {booking.reason}" * bool(booking.reason)


class _Allocation:
    """One plan, as it hands the devices out to the waiters in turn."""

    def __init__(
        self,
        devices: Sequence[Device],
        claims: Sequence[Claim],
        booked: Sequence[Claim],
        policy: Policy,
        now: float,
    ) -> None:
        self._holdings, self._policy, self._now = Holdings(devices, claims), policy, now
        self._booked = Booked(booked, self._holdings)
        self._quotas = Quotas(policy, claims, now)
        self._gpus_kept: dict[str, float] = {}
        """By user, the most GPUs that any of their keepers so far needs."""
        self._doomed: set[str] = set()
        """The ids of the victims of the waiters so far."""
        self.keeping = Keeping(claims, now)
        self.result = Plan(self._holdings.states())

    def serve(self, claim: Claim) -> str:
        """Grant a waiter its devices, or preempt for it, or keep some. Returns how it stands."""
        self.keeping.note(claim)
        if claim.wait.unresponsive:
            return "it is not answering, so others pass it"
        if awaited := self._booked.awaited_by(claim):
            self.result.booked_from[claim.id] = awaited.since
            return "it waits for its booking"
        devices = self._holdings.devices
        prospect = states, fewest, _ = prospect_of(self._holdings, claim)
        if (allowance := self._quotas.unused(claim)) < math.inf:
            known = (u for u, state in states.items() if state.name in (FREE, LEASED, BUSY))
            weights = {uuid: usage.weight(claim, devices[uuid]) for uuid in known}
            least, unused = sum(sorted(weights.values())[:fewest]), allowance
            allowance = self._quotas.allowance(claim, least)
            if sum(sorted(weights.values())[-fewest:]) > allowance:
                self.result.held_back[claim.id] = BY_QUOTA
            if least > allowance:
                self._keep_for_preemptor(claim, list(weights))
                if least > unused and len(weights) >= fewest:
                    self._keep_quota(claim, least, states, fewest)
                return self._quotas.explain(claim, is_kept_for_another=least <= unused)
            too_large = State(BUSY, "above the quota")
            states |= {uuid: too_large for uuid in weights if weights[uuid] > allowance}

        within_reach = self._holdings.within_reach(states)
        # A device that a booking bars is not kept: whatever starts on it is gone by that booking.
        barred = {uuid for uuid in within_reach if self._booked.bars(claim, uuid, self._now)}
        keepers = {uuid: self.keeping.kept_from(claim, uuid) for uuid in within_reach}
        unkept = [uuid for uuid in within_reach if not keepers[uuid] and uuid not in barred]
        free = [devices[uuid] for uuid in unkept if states[uuid] is USABLE]
        if self._start(claim, prospect, free, allowance):
            return "it is starting"
        if preempting := self._preempt(claim, prospect, within_reach, allowance):
            return preempting
        if len(within_reach) < fewest:
            self.result.held_back.setdefault(claim.id, BY_DEVICES)
        self._keep_for_preemptor(claim, within_reach)
        if barred:
            self.result.booked_from[claim.id] = min(
                self._booked.free_until(claim, u) for u in barred
            )
            self._note_gone_by(claim, prospect)
        keeps = queue.keeps_devices(claim, self._policy, self._now)
        if unkept and len(within_reach) >= fewest and keeps:
            ready_at, _ = estimate(self._holdings, self._booked, claim, states, fewest, self._now)
            self.keeping.keep(Keeper(claim, ready_at, True), within_reach, fewest, but=barred)
            self.result.ready_at[claim.id] = ready_at
            if allowance < math.inf:
                needed = sum(
                    sorted(usage.weight(claim, devices[u]) for u in within_reach)[-fewest:]
                )
                self._gpus_kept[claim.user] = max(needed, self._gpus_kept.get(claim.user, 0.0))
        if claim.wait.keeps_quota and allowance < math.inf:
            self._keep_quota(claim, least, states, fewest)
        if self.result.held_back.get(claim.id) == BY_QUOTA and claim.user in self._gpus_kept:
            return self._quotas.explain(claim, is_kept_for_another=True)
        return self._explain(claim, states, keepers, barred)

    def set_aside_for_successors(self, served: Claim) -> None:
        """Withhold devices for the requests that will follow one that has just been served.

        A runner or a sweep asks for one job at a time. Without this, waiters further back would
        get all but one of the devices that come free together.
        """
        for number in range(served.wait.successors):
            claim = replace(served, id=f"{served.id}+{number}")
            prospect = prospect_of(self._holdings, claim)
            free = [
                self._holdings.devices[uuid]
                for uuid, state in prospect.states.items()
                if state is USABLE and not self.keeping.kept_from(claim, uuid)
                if not self._booked.bars(claim, uuid, self._now)
            ]
            if not self._grant(claim, prospect, free, self._quotas.allowance(claim, least=0)):
                return
            del self.result.grants[claim.id]

    def _start(
        self, claim: Claim, prospect: Prospect, free: list[Device], allowance: float
    ) -> bool:
        """Grant a waiter enough of the `free` devices, if it can be done.

        Backfill must leave its user's keepers their quota, since one over quota keeps nothing.
        """
        if len(free) < prospect.fewest:
            return False
        if kept := self._gpus_kept.get(claim.user):
            if self._grant(
                claim, prospect, free, min(allowance, self._quotas.unused(claim) - kept)
            ):
                return True
            free = [d for d in free if not self.keeping.kept_from(claim, d.uuid, backfill=False)]
        if not (granted := self._grant(claim, prospect, free, allowance)):
            self.result.held_back[claim.id] = BY_QUOTA
        return granted

    def _grant(
        self, claim: Claim, prospect: Prospect, free: list[Device], allowance: float
    ) -> bool:
        for count in range(min(prospect.most or len(free), len(free)), prospect.fewest - 1, -1):
            chosen = self._holdings.choose(claim, self._preferred(claim, free, count), count)
            if (weight := sum(usage.weight(claim, device) for device in chosen)) <= allowance:
                self.result.grants[claim.id] = tuple(device.uuid for device in chosen)
                for device in chosen:
                    self._holdings.holders[device.uuid].append(claim)
                self._quotas.charge(claim, weight)
                return True
        return False

    def _preferred(self, claim: Claim, free: list[Device], count: int) -> list[Device]:
        """For a short job, the devices with a booking to come. Long jobs need the others."""
        request = claim.request
        if not self._booked or request.order != "topology" or request.preemptible or request.share:
            return free
        booked = [device for device in free if self._booked.next_on(claim, device.uuid)]
        is_alike = len({device.name for device in free}) == 1 and not claim.wait.avoids
        return booked if is_alike and len(booked) >= count and not claim.parent else free

    def _note_gone_by(self, claim: Claim, prospect: Prospect) -> None:
        """Work out how soon a waiter that a booking bars would have to be gone, to start now."""
        free = (uuid for uuid, state in prospect.states.items() if state is USABLE)
        ends = sorted(
            min(self._booked.free_until(claim, uuid), self.keeping.free_until(claim, uuid))
            for uuid in free
        )
        if len(ends) >= prospect.fewest and self._now < ends[-prospect.fewest] < math.inf:
            self.result.gone_by[claim.id] = ends[-prospect.fewest]

    def _preempt(
        self, claim: Claim, prospect: Prospect, within_reach: list[str], allowance: float
    ) -> str | None:
        """Name victims if that gives the waiter all its devices. Returns how it then stands."""
        if not preemption.may_preempt(claim):
            return None
        # Never preempt on a kept device. A job that could backfill now may be too late for that
        # once its victims have ended.
        unkept = [u for u in within_reach if not self.keeping.kept_from(claim, u, backfill=False)]
        if self._booked:
            unkept = self._vacated_in_time(claim, unkept, prospect.fewest)
        leased = [uuid for uuid in unkept if prospect.states[uuid].name == LEASED]
        unheld = [uuid for uuid in unkept if prospect.states[uuid].name != LEASED]
        doomed = {*self._doomed, *claim.wait.victims}
        found = preemption.find(self._holdings, claim, unheld, leased, prospect.fewest, doomed)
        if not found:
            return None
        weight = sum(usage.weight(claim, self._holdings.devices[uuid]) for uuid in found.devices)
        if weight > allowance:
            return None
        self.result.victims[claim.id] = tuple(victim.id for victim in found.victims)
        if claim.wait.is_offered:  # its runner must take the job first
            return None
        self._doomed.update(self.result.victims[claim.id])
        self._quotas.charge(claim, weight)
        # It waits only for its victims, so nobody may pass it to break a deadlock.
        self.keeping.keep(Keeper(claim, math.inf, False), found.devices, fewest=0)
        names = ", ".join(dict.fromkeys(victim.who for victim in found.victims))
        return f"preempting {names}" if names else "the devices of its victims are clearing"

    def _vacated_in_time(self, claim: Claim, uuids: list[str], fewest: int) -> list[str]:
        """Those of the devices on which a waiter fits before any booking, once its victims end."""
        holders, is_waiting = self._holdings.holders, bool(claim.wait.victims)
        endings = {
            u: 0.0 if is_waiting else preemption.longest_ending(claim, holders[u]) for u in uuids
        }
        for seconds in sorted(set(endings.values()), reverse=True):
            soon = (uuid for uuid in uuids if endings[uuid] <= seconds)
            found = [u for u in soon if not self._booked.bars(claim, u, self._now + seconds)]
            if sum(preemption.can_win(self._holdings, claim, uuid) for uuid in found) >= fewest:
                return found
        return []

    def _keep_for_preemptor(self, claim: Claim, uuids: Sequence[str]) -> None:
        """Keep devices for a waiter that has named victims, though this plan sees no way for it.

        The waiter may have newer facts, and a job that took a victim's place would be ended too.
        """
        if claim.wait.victims:
            self.keeping.keep(Keeper(claim, math.inf, False), uuids, fewest=0)

    def _keep_quota(self, claim: Claim, gpus: float, states: dict[str, State], fewest: int) -> None:
        """Keep quota for an overdue waiter, unless it could not start for other reasons anyway."""
        could_serve = len(self._holdings.within_reach(states))
        is_due = could_serve >= fewest and queue.is_overdue(claim, self._policy, self._now)
        if is_due and self._quotas.keep(claim, gpus):
            self.result.keeps_quota[claim.id] = gpus

    def _explain(
        self,
        claim: Claim,
        states: dict[str, State],
        keepers: dict[str, Claim | None],
        barred: set[str],
    ) -> str:
        """A sentence that groups a waiter's devices by why it can't have them.

        Where many jobs are in its way it names none, since `admit status` lists them.
        """
        labels: dict[str, list[str]] = {}
        in_use = {state.reason for state in states.values() if _is_in_use(state)}
        for uuid, state in states.items():
            if state is not UNSEEN:
                reason = state.reason or FREE
                booking = self._booked.next_on(claim, uuid) if uuid in barred else None
                if booking and state is USABLE:
                    reason = _booked_by(booking)
                elif len(in_use) > _MOST_HOLDERS_NAMED and state.reason in in_use:
                    reason = _IN_USE
                elif state is USABLE and (keeper := keepers.get(uuid)):
                    reason = f"kept for {keeper.who}"
                elif state is USABLE and self.keeping.first_keeper(claim.parent, uuid) is claim:
                    reason = "kept for it"
                if booking and state is not USABLE:
                    reason += f", then {_booked_by(booking)}"
                labels.setdefault(reason, []).append(self._holdings.devices[uuid].label)
        if list(labels) == [_IN_USE]:
            return f"all {len(labels[_IN_USE])} {_IN_USE}"
        parts = [f"GPU {','.join(found)} {reason}" for reason, found in labels.items()]
        return "; ".join(parts) or "its devices are not visible from here"
