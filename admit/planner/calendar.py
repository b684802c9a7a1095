"""What may start on a device before its next booking: work that will be gone by then."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.request import Request
from admit.planner.holdings import Holdings, is_drained_by


class Booked:
    """The bookings that have not begun, the soonest first, as they bear on one plan's waiters."""

    def __init__(self, bookings: Sequence[Claim], holdings: Holdings) -> None:
        self._bookings, self._holdings = bookings, holdings

    def __bool__(self) -> bool:
        return bool(self._bookings)

    def awaited_by(self, claim: Claim) -> Claim | None:
        """The booking that the claim is to run in."""
        found = (booking for booking in self._bookings if booking.id == claim.parent)
        return next(found, None) if claim.parent else None

    def next_on(self, claim: Claim, uuid: str) -> Claim | None:
        """The next booking that the claim must leave a device for."""
        return next(self._on(claim, uuid), None)

    def free_until(self, claim: Claim, uuid: str) -> float:
        booking = self.next_on(claim, uuid)
        return (booking.begins_at or 0.0) if booking else math.inf

    def bars(self, claim: Claim, uuid: str, start: float) -> bool:
        """Whether the claim, started then, could still be on the device at its next booking."""
        return start + claim.seconds_to_clear > self.free_until(claim, uuid)

    def first_start(
        self, claim: Claim, room_at: Mapping[str, float], fewest: int, now: float
    ) -> float:
        """When `fewest` devices first have room together, and no booking is then in the way.

        `room_at` says, by UUID, when the holders have left room. The result is 0 for at once.
        """
        awaited = self.awaited_by(claim)
        start = max(sorted(room_at.values())[fewest - 1], (awaited and awaited.begins_at) or 0.0)
        while self and start < math.inf:
            gaps = (self._first_gap(claim, u, max(at, start, now)) for u, at in room_at.items())
            if (later := sorted(gaps)[fewest - 1]) <= max(start, now):
                break
            start = later
        return start

    def cut_short(self, claim: Claim, uuids: Sequence[str], now: float) -> Request | None:
        """The request of a job in a reservation, with limits by which it ends before any booking.

        None if its own will do. Such a job can outlast its reservation, and holding it back would
        waste a booking whenever another was to follow.
        """
        if not claim.parent or claim.is_reservation or claim.request.preemptible:
            return None
        room = min(self.free_until(claim, uuid) for uuid in uuids) - now
        if claim.longest_stay <= room:
            return None
        kill_after = min(claim.request.kill_after, max(room, 0) // 2)
        limit = min(max(room - kill_after, 1) // 1, claim.request.time_limit or math.inf)
        return replace(claim.request, time_limit=limit, kill_after=kill_after)

    def _first_gap(self, claim: Claim, uuid: str, start: float) -> float:
        seconds = claim.seconds_to_clear
        for booking in self._on(claim, uuid):
            if start + seconds <= (booking.begins_at or 0):
                break
            start = max(start, booking.ends_by or math.inf)
        return start

    def _on(self, claim: Claim, uuid: str) -> Iterator[Claim]:
        """The device's bookings, less those that the claim need not mind.

        A job inside another job ends with that. An ordinary one in a reservation may run on into
        its own user's next booking.
        """
        device = self._holdings.devices.get(uuid)
        is_nested = claim.parent and not claim.is_reservation
        if device and not (is_nested and self._holdings.is_inside_a_job(claim)):
            for booking in self._bookings:
                if is_on(booking, device) and not may_run_into(claim, booking):
                    yield booking


def is_on(booking: Claim, device: Device) -> bool:
    return is_drained_by(device, booking) if booking.is_drain else device.uuid in booking.devices


def may_run_into(claim: Claim, booking: Claim) -> bool:
    is_own = booking.is_reservation and booking.user == claim.user
    return is_own and bool(claim.parent) and not (claim.is_reservation or claim.request.preemptible)


def due_to_yield(
    holder: Claim,
    devices: Sequence[Device],
    holders: Sequence[Claim],
    booked: Sequence[Claim],
    now: float,
) -> Claim | None:
    """The booking for which a preemptible job on these devices must be told to end now, if any."""
    if any(c.id in holder.ancestors and not c.is_reservation for c in holders):
        return None  # it ends with the job that it is inside
    for booking in (*(c for c in holders if c.is_booking), *booked):
        begins_at = booking.begins_at or 0.0
        is_near = now + holder.seconds_to_yield > begins_at < (holder.ends_by or math.inf)
        is_around = booking.id in holder.ancestors
        if is_near and not is_around and any(is_on(booking, device) for device in devices):
            return booking
    return None


def blockers(
    booking: Claim, devices: Sequence[Device], holders: Sequence[Claim], now: float
) -> list[Claim]:
    """The leases that may still be on a booking's devices when it begins, or that still are."""
    uuids = {d.uuid for d in devices if is_on(booking, d)} if booking.is_drain else booking.devices
    moment = max(booking.begins_at or 0.0, now)
    jobs = {holder.id for holder in holders if holder.has_process}
    return [
        holder
        for holder in holders
        if holder.holds_lease
        and booking.id not in (holder.id, *holder.ancestors)
        and jobs.isdisjoint(holder.ancestors)
        and not holder.request.preemptible
        and (holder.ends_by or math.inf) > moment
        and any(map(holder.covers, uuids))
    ]
