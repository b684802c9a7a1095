"""Who has which device, and so what state each is in for a given claim. The queue plays no part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from admit.model.claim import CONTEXT, SHARED_TOKEN, Claim
from admit.model.device import Device
from admit.model.request import Request
from admit.planner import placement, usage
from admit.planner.selection import is_named
from admit.util.text import counted
from admit.util.units import Size, format_size

FREE, LEASED, BUSY, DRAINED, UNHEALTHY = STATES = "free", "leased", "busy", "drained", "unhealthy"


class State(NamedTuple):
    name: str
    reason: str | None = None


USABLE = State(FREE)
UNSEEN = State(UNHEALTHY, "not visible from here")


class Holdings:
    """The devices and their holders. A plan adds to those as it grants."""

    def __init__(self, devices: Sequence[Device], claims: Sequence[Claim]) -> None:
        self.devices = {device.uuid: device for device in devices}
        granted = [claim for claim in claims if not claim.waiting]
        self._contexts = [claim for claim in granted if claim.kind == CONTEXT]
        self._drains = [claim for claim in granted if claim.is_drain]
        leases = self._leases = [claim for claim in granted if claim.holds_lease]
        self.holders = {uuid: [c for c in leases if c.covers(uuid)] for uuid in self.devices}

    def states(self) -> dict[str, State]:
        """By UUID, each device's state as a newcomer's plain request would find it."""
        thresholds = {device.max_used for device in self.devices.values()}
        newcomer = {most: Claim("", request=Request(max_used=most)) for most in thresholds}
        return {u: self.state_for(newcomer[d.max_used], u) for u, d in self.devices.items()}

    def state_for(self, claim: Claim, uuid: str) -> State:
        """The state of a device as this claim sees it, with its tolerances and its ancestors."""
        if (device := self.devices.get(uuid)) is None:
            return UNSEEN
        if device.fault:
            return State(UNHEALTHY, device.fault)
        for drain in self._drains:
            if is_drained_by(device, drain) and not self._was_under_way(claim, drain):
                if drain.hardware.fault:
                    return State(UNHEALTHY, drain.reason)
                why = f": {drain.reason}" if drain.reason else ""
                return State(DRAINED, f"drained by {drain.user}{why}")
        rivals = self.rivals(claim, uuid)
        sharing = claim.request.share and all(_can_join(claim, rival) for rival in rivals)
        if rivals and not sharing:
            return State(LEASED, _held_by(rivals))
        # Outside use counts only on a device that nobody holds. Else it may be the holder's work.
        unheld = not rivals and not claim.parent
        if unheld and (reason := usage.outside_use(device, claim.request, self._own_pids(claim))):
            return State(BUSY, reason)
        # A booking begins with no live check, so it may have begun on top of outside use.
        is_booked = any(c.is_booking and c.id == claim.parent for c in self.holders[uuid])
        if is_booked and not rivals and (reason := self._outsiders(claim, device)):
            return State(BUSY, reason)
        if sharing and device.exclusive_process:
            return State(BUSY, "in exclusive-process mode")
        if sharing and self._room(claim, device) < usage.declared_bytes(claim, device):
            if rivals:
                return State(LEASED, f"{_held_by(rivals)} with too little room")
            return State(BUSY, f"under {format_size(usage.declared_bytes(claim, device))} free")
        return USABLE

    def share_room(self, uuid: str) -> int | None:
        """The bytes of the largest share that a newcomer could have of a device, if known.

        The queue plays no part, so a device that is kept for a waiter has room too.
        """
        device = self.devices[uuid]
        smallest = Claim("", request=Request(share=Size(1), max_used=device.max_used))
        if self.state_for(smallest, uuid).name != FREE:
            return 0
        return self._room(smallest, device) if device.capacity else None

    def within_reach(self, states: Mapping[str, State]) -> list[str]:
        """Of the devices in these states, those that serve once their holders have left."""
        return [
            uuid
            for uuid, state in states.items()
            if state.name in (FREE, LEASED) or self.is_clearing(uuid, state)
        ]

    def is_inside_a_job(self, claim: Claim) -> bool:
        return any(c.id in claim.ancestors and not c.is_reservation for c in self._leases)

    def is_clearing(self, uuid: str, state: State) -> bool:
        """Whether a device in this state is busy only with what a finished job has left."""
        return state.name == BUSY and self.devices[uuid].clearing

    def rivals(self, claim: Claim, uuid: str) -> list[Claim]:
        """The device's holders that compete with the claim.

        Its own ancestors do not, and of claims nested in each other only the outermost counts.
        Nor does a booking that has begun on top of its parent, which must be able to finish.
        """
        holders = self.holders[uuid]
        if len(holders) < 2 and not claim.ancestors:
            return holders
        present = {h.id for h in holders if not (h.is_booking and claim.ancestors)}
        present -= set(claim.ancestors)
        rivals = [h for h in holders if h.id in present and present.isdisjoint(h.ancestors)]
        # Inside a share, the other shares of the device are the parent's rivals, not the child's.
        if any(h.request.share for h in holders if h.id in claim.ancestors):
            return [rival for rival in rivals if rival.ancestors[:1] == claim.ancestors[:1]]
        return rivals

    def fits_without(self, claim: Claim, uuid: str, gone: Collection[str]) -> bool:
        """Whether a leased device would serve the claim once the holders of `gone` had left."""
        device, rivals = self.devices[uuid], self.rivals(claim, uuid)
        leaving = [rival for rival in rivals if rival.id in gone]
        staying = [rival for rival in rivals if rival.id not in gone]
        if not claim.request.share or not all(_can_join(claim, rival) for rival in staying):
            return not staying
        if not staying and not all(_can_join(claim, rival) for rival in leaving):
            return True  # a card that is held whole is not read, so its room is not known
        freed = sum(max(usage.declared_bytes(c, device), usage.used_by(c, device)) for c in leaving)
        return self._room(claim, device) + freed >= usage.declared_bytes(claim, device)

    def has_outsider(self, claim: Claim, uuid: str) -> bool:
        """Whether a leased device would still be too busy for the claim once its holders had left.

        Only a live process that is traced to no holder counts. Where no holder shows on the device,
        a container may be a holder's own `docker run`.
        """
        return not claim.parent and bool(self._outsiders(claim, self.devices[uuid]))

    def choose(self, claim: Claim, free: list[Device], count: int) -> list[Device]:
        """Pick `count` of the free devices, first by what suits this kind of claim."""
        if avoided := claim.wait.avoids:
            others = [device for device in free if device.uuid not in avoided]
            last_resorts = [device for uuid in avoided for device in free if device.uuid == uuid]
            free = others + last_resorts[: max(count - len(others), 0)]
        preferred = free
        if claim.request.share and claim.request.order == "topology":
            # The tightest fit first, so that whole cards stay free.
            shared = [device for device in free if self.rivals(claim, device.uuid)]
            shared.sort(key=lambda device: self._room(claim, device))
            if shared:
                return (shared + [device for device in free if device not in shared])[:count]
        elif claim.parent:
            preferred = [device for device in free if not usage.outside_use(device, claim.request)]
        elif claim.processes.own_pids:
            # Prefer a card that has this process's context, so that no second card gets one.
            own = set(claim.processes.own_pids)
            preferred = [d for d in free if any(p.pid in own for p in d.processes or ())]
        elif claim.processes.workers_of:
            preferred = [device for device in free if not device.processes]
        return placement.choose(claim, preferred if len(preferred) >= count else free, count)

    def _outsiders(self, claim: Claim, device: Device) -> str | None:
        """Why the processes that `has_outsider` counts make a device too busy, if they do."""
        processes = device.processes or ()
        others = tuple(p for p in processes if not p.claim and not p.is_untraceable)
        if not any(process.claim for process in processes):
            others = tuple(process for process in others if not process.is_in_container)
        used = sum(process.memory or 0 for process in others)
        left = replace(device, processes=others, memory_used=used, utilization=0)
        return usage.outside_use(left, claim.request, self._own_pids(claim)) if others else None

    def _was_under_way(self, claim: Claim, drain: Claim) -> bool:
        """Whether the claim is part of work that a drain lets finish: it is inside a lease.

        A booking that has begun since the drain is no such lease.
        """
        later = (c for c in self._leases if (c.begins_at or 0) > drain.since)
        return bool(claim.parent) and not any(c.id == claim.parent for c in later)

    def _room(self, claim: Claim, device: Device) -> int:
        """The bytes left for a share: in its parent's share if nested, else on the device."""
        rivals = self.rivals(claim, device.uuid)
        for parent in self.holders[device.uuid]:
            if parent.id == claim.parent and parent.request.share:
                taken = sum(usage.declared_bytes(rival, device) for rival in rivals)
                return usage.declared_bytes(parent, device) - taken
        return usage.room_for_shares(device, rivals, claim)

    def _own_pids(self, claim: Claim) -> set[int]:
        """The pids whose use of a device is no outside use to this claim.

        They are its own, and those of its sibling workers, whose contexts outlast their leases.
        """
        pids = set(claim.processes.own_pids)
        siblings = claim.user, claim.processes.pid_namespace, claim.processes.workers_of
        for context in self._contexts:
            if (
                context.user,
                context.processes.pid_namespace,
                context.processes.workers_of,
            ) == siblings:
                pids.update(context.processes.own_pids)
        return pids


def is_drained_by(device: Device, drain: Claim) -> bool:
    """Whether a drain covers a device.

    A drain names its devices as a request does, since it may be made where their UUIDs are unknown.
    """
    names = drain.request.devices
    return names is None or any(is_named(device, name) for name in names)


def _can_join(share: Claim, rival: Claim) -> bool:
    """Whether a share may be on one device with a rival: that is a share, with the same token.

    A nested share has its parent's token, even after its parent has ended.
    """
    same_lease = not share.ancestors  # one in a booking joins none from before that
    if rival.ancestors:
        same_lease = rival.token == (share.token or SHARED_TOKEN)
    return rival.request.share is not None and same_lease


def _held_by(holders: Sequence[Claim]) -> str:
    first = holders[0]
    verb = "reserved" if first.is_reservation else "shared" if first.request.share else "held"
    more = f" and {counted(len(holders) - 1, 'other')}" if len(holders) > 1 else ""
    yielding = ", preemptible" * all(holder.request.preemptible for holder in holders)
    return f"{verb} by {first.who}{more}{yielding}"
