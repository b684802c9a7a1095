"""The one decision: who gets which devices now, and why each of the rest waits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from admit.model.claim import CONTEXT, SHARED_TOKEN, Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.model.request import Request
from admit.planner import placement, queue, usage
from admit.planner.selection import is_named
from admit.util.text import counted
from admit.util.units import format_size

FREE, LEASED, BUSY, DRAINED, UNHEALTHY = STATES = "free", "leased", "busy", "drained", "unhealthy"
QUOTA_SLACK = 1e-6
"""Allows for rounding, so that seven sevenths of a GPU fit a quota of one."""


class State(NamedTuple):
    name: str
    reason: str | None = None


_FREE = State(FREE)
_UNSEEN = State(UNHEALTHY, "not visible from here")


@dataclass
class Plan:
    """What `plan` has decided."""

    states: dict[str, State] = field(default_factory=dict)
    """By UUID, before any grant."""
    queue: list[Claim] = field(default_factory=list)
    grants: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """UUIDs by claim id."""
    reasons: dict[str, str] = field(default_factory=dict)
    """By claim id, for every waiter."""


def plan(devices: Sequence[Device], claims: Iterable[Claim], policy: Policy, now: float) -> Plan:
    """Serve the waiters among the live `claims` in order, each from what the earlier ones left."""
    claims = list(claims)
    allocation = _Allocation(devices, claims, policy)
    result = Plan(allocation.states())
    # Leave out a waiter that also holds: its `.wait` file outlasts its grant for a moment.
    holders = {claim.id for claim in claims if not claim.waiting}
    result.queue = queue.in_order((c for c in claims if c.id not in holders), policy, now)
    for claim in result.queue:
        if claim.unresponsive:
            result.reasons[claim.id] = "it is not answering, so others pass it"
            continue
        granted, result.reasons[claim.id] = allocation.serve(
            claim, queue.is_overdue(claim, policy, now)
        )
        if granted:
            result.grants[claim.id] = granted
    return result


def may_keep(claim: Claim, devices: Sequence[Device], claims: Iterable[Claim]) -> bool:
    """Whether the devices that `claim` has just taken are still right for it."""
    allocation = _Allocation(devices, [other for other in claims if other.id != claim.id], Policy())
    return all(allocation.state_for(claim, uuid) is _FREE for uuid in claim.devices)


def is_drained_by(device: Device, drain: Claim) -> bool:
    """Whether a drain covers a device.

    A drain names its devices as a request does, since it may be made where their UUIDs are unknown.
    """
    names = drain.request.devices
    return names is None or any(is_named(device, name) for name in names)


class _Allocation:
    """The devices and who has them, as one plan hands them out to the waiters in turn."""

    def __init__(self, devices: Sequence[Device], claims: Sequence[Claim], policy: Policy) -> None:
        self.devices = {device.uuid: device for device in devices}
        self.policy = policy
        self.gpus_held = dict(policy.usage)
        granted = [claim for claim in claims if not claim.waiting]
        self.contexts = [claim for claim in granted if claim.kind == CONTEXT]
        self.drains = [claim for claim in granted if claim.is_drain]
        self.holders = {
            uuid: [claim for claim in granted if claim.holds_lease and claim.covers(uuid)]
            for uuid in self.devices
        }
        self.kept_for: dict[tuple[str | None, str], Claim] = {}
        """The overdue waiter for whom a device is kept, by that waiter's parent and the UUID."""
        waiting_holders = {held for claim in claims if claim.waiting for held in claim.also_holds}
        self.held_by_waiters = {u for c in granted if c.id in waiting_holders for u in c.devices}
        """The UUIDs of the devices whose holders are themselves waiting for more."""
        self.waiting_for_waiters: set[str] = set()
        """The ids of overdue requests that need some of those. Keeping devices from such a
        holder would be a deadlock, so it may pass them."""

    def states(self) -> dict[str, State]:
        """By UUID, each device's state as a newcomer's plain request would find it."""
        thresholds = {device.max_used for device in self.devices.values()}
        newcomer = {most: Claim("", request=Request(max_used=most)) for most in thresholds}
        return {u: self.state_for(newcomer[d.max_used], u) for u, d in self.devices.items()}

    def serve(self, claim: Claim, overdue: bool) -> tuple[tuple[str, ...], str]:
        """Give a waiter its devices if enough are free. Returns them, and why it stands so.

        If too few are free and it is overdue, those that it could get are kept from later waiters.
        """
        states = {uuid: self.state_for(claim, uuid) for uuid in claim.candidates}
        free = [self.devices[uuid] for uuid, state in states.items() if state is _FREE]
        in_service = [uuid for uuid, state in states.items() if state.name in (FREE, LEASED, BUSY)]
        fewest, most = claim.request.fewest or max(len(in_service), 1), claim.request.most
        known = [self.devices[uuid] for uuid in in_service]
        if any(device.kind == "mig" for device in known):
            fewest = most = 1

        allowance = self._allowance(claim)
        if sum(sorted(usage.weight(claim, device) for device in known)[:fewest]) > allowance:
            return (), self._over_quota(claim)
        free = [device for device in free if usage.weight(claim, device) <= allowance]
        for count in range(min(most or len(free), len(free)), fewest - 1, -1):
            chosen = self._choose(claim, free, count)
            if sum(usage.weight(claim, device) for device in chosen) <= allowance:
                self._assign(claim, chosen)
                return tuple(device.uuid for device in chosen), "it is starting"

        within_reach = {
            uuid
            for uuid, state in states.items()
            if state.name in (FREE, LEASED) or (state.name == BUSY and self.devices[uuid].clearing)
        }
        if overdue and len(within_reach) >= fewest:
            if len(within_reach - self.held_by_waiters) < fewest:
                self.waiting_for_waiters.add(claim.id)
            for uuid in within_reach:
                self.kept_for.setdefault((claim.parent, uuid), claim)
        return (), self._explain(states)

    def state_for(self, claim: Claim, uuid: str) -> State:
        """The state of a device as this claim sees it, with its tolerances and its ancestors."""
        if (device := self.devices.get(uuid)) is None:
            return _UNSEEN
        if device.fault:
            return State(UNHEALTHY, device.fault)
        for drain in self.drains:
            # Work inside a lease is part of a running job, which a drain lets finish.
            if is_drained_by(device, drain) and not claim.parent:
                if drain.fault:
                    return State(UNHEALTHY, drain.reason)
                why = f": {drain.reason}" if drain.reason else ""
                return State(DRAINED, f"drained by {drain.user}{why}")
        rivals = self._rivals(claim, uuid)
        sharing = claim.request.share and all(_can_join(claim, rival) for rival in rivals)
        if rivals and not sharing:
            return State(LEASED, _held_by(rivals))
        # Outside use counts only on a device that nobody holds. Else it may be the holder's work.
        unheld = not rivals and not claim.parent
        if unheld and (reason := usage.outside_use(device, claim.request, self._own_pids(claim))):
            return State(BUSY, reason)
        if sharing and device.exclusive_process:
            return State(BUSY, "in exclusive-process mode")
        if sharing and self._room(claim, device) < usage.declared_bytes(claim, device):
            if rivals:
                return State(LEASED, f"{_held_by(rivals)} with too little room")
            return State(BUSY, f"under {format_size(usage.declared_bytes(claim, device))} free")
        overdue = self.kept_for.get((claim.parent, uuid))
        if overdue and not (claim.also_holds and overdue.id in self.waiting_for_waiters):
            return State(LEASED, f"kept for {overdue.who}, who has waited longest")
        return _FREE

    def _rivals(self, claim: Claim, uuid: str) -> list[Claim]:
        """The device's holders that compete with the claim.

        Its own ancestors do not, and of claims nested in each other only the outermost counts.
        """
        holders = self.holders[uuid]
        present = {holder.id for holder in holders} - set(claim.ancestors)
        rivals = [h for h in holders if h.id in present and present.isdisjoint(h.ancestors)]
        # Inside a share, the other shares of the device are the parent's rivals, not the child's.
        if any(h.request.share for h in holders if h.id in claim.ancestors):
            return [rival for rival in rivals if rival.ancestors[:1] == claim.ancestors[:1]]
        return rivals

    def _room(self, claim: Claim, device: Device) -> int:
        """The bytes left for a share: in its parent's share if nested, else on the device."""
        rivals = self._rivals(claim, device.uuid)
        for parent in self.holders[device.uuid]:
            if parent.id == claim.parent and parent.request.share:
                taken = sum(usage.declared_bytes(rival, device) for rival in rivals)
                return usage.declared_bytes(parent, device) - taken
        return usage.room_for_shares(device, rivals, claim)

    def _own_pids(self, claim: Claim) -> set[int]:
        """The pids whose use of a device is no outside use to this claim.

        They are its own, and those of its sibling workers, whose contexts outlast their leases.
        """
        pids = set(claim.own_pids)
        siblings = claim.user, claim.pid_namespace, claim.workers_of
        for context in self.contexts:
            if (context.user, context.pid_namespace, context.workers_of) == siblings:
                pids.update(context.own_pids)
        return pids

    def _choose(self, claim: Claim, free: list[Device], count: int) -> list[Device]:
        """Pick `count` of the free devices, first by what suits this kind of claim."""
        preferred = free
        if claim.request.share and claim.request.order == "topology":
            # The tightest fit first, so that whole cards stay free.
            shared = [device for device in free if self._rivals(claim, device.uuid)]
            shared.sort(key=lambda device: self._room(claim, device))
            if shared:
                return (shared + [device for device in free if device not in shared])[:count]
        elif claim.parent:
            preferred = [device for device in free if not usage.outside_use(device, claim.request)]
        elif claim.own_pids:
            # Prefer a card that has this process's context, so that no second card gets one.
            own = set(claim.own_pids)
            preferred = [d for d in free if any(p.pid in own for p in d.processes or ())]
        elif claim.workers_of:
            preferred = [device for device in free if not device.processes]
        return placement.choose(claim, preferred if len(preferred) >= count else free, count)

    def _assign(self, claim: Claim, chosen: Sequence[Device]) -> None:
        for device in chosen:
            self.holders[device.uuid].append(claim)
            if not claim.parent:
                held = self.gpus_held.get(claim.user, 0.0)
                self.gpus_held[claim.user] = held + usage.weight(claim, device)

    def _allowance(self, claim: Claim) -> float:
        """How many more GPUs the claim's user may hold."""
        limit = None if claim.parent else self.policy.max_gpus(claim.user)
        if limit is None:
            return float("inf")
        return limit - self.gpus_held.get(claim.user, 0.0) + QUOTA_SLACK

    def _over_quota(self, claim: Claim) -> str:
        held, limit = self.gpus_held.get(claim.user, 0.0), self.policy.max_gpus(claim.user)
        return f"{claim.user} holds {held:.3g} of a quota of {limit:g} GPUs"

    def _explain(self, states: dict[str, State]) -> str:
        """A sentence that groups a waiter's devices by why it can't have them."""
        labels: dict[str, list[str]] = {}
        for uuid, state in states.items():
            if state is not _UNSEEN:
                labels.setdefault(state.reason or FREE, []).append(self.devices[uuid].label)
        parts = [f"GPU {','.join(found)} {reason}" for reason, found in labels.items()]
        return "; ".join(parts) or "its devices are not visible from here"


def _can_join(share: Claim, rival: Claim) -> bool:
    """Whether a share may be on one device with a rival: that is a share, with the same token.

    A nested share has its parent's token, even after its parent has ended.
    """
    same_lease = not rival.ancestors or rival.token == (share.token or SHARED_TOKEN)
    return rival.request.share is not None and same_lease


def _held_by(holders: Sequence[Claim]) -> str:
    first = holders[0]
    verb = "reserved" if first.is_reservation else "shared" if first.request.share else "held"
    more = f" and {counted(len(holders) - 1, 'other')}" if len(holders) > 1 else ""
    return f"{verb} by {first.who}{more}"
