"""Which devices a new booking gets, and whom it would delay."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from admit.model.booking import overlaps
from admit.model.claim import FOREVER, Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.planner import placement, queue, usage
from admit.planner.calendar import Booked, blockers, is_on
from admit.planner.estimates import estimate
from admit.planner.holdings import BUSY, DRAINED, UNHEALTHY, Holdings
from admit.planner.plan import prospect_of


class Refused(NamedTuple):
    """Why a booking can't be made. With neither claim, too few devices are in service."""

    overlap: Claim | None = None
    """A booking or a reservation that has the devices then."""
    delayed: Claim | None = None
    """An overdue waiter."""


@dataclass(frozen=True)
class Outlook:
    """One host, as someone who books there finds it."""

    devices: Sequence[Device]
    holders: Sequence[Claim]
    waiters: Sequence[Claim]
    booked: Sequence[Claim]
    policy: Policy
    now: float

    def choose(self, wish: Claim, candidates: Sequence[Device], may_delay: bool) -> Claim | Refused:
        """The booking with its devices. `wish` has its request and its times."""
        serving = [device for device in candidates if self._is_in_service(device)]
        is_mig = any(device.kind == "mig" for device in serving)
        fewest = 1 if is_mig else wish.request.fewest or max(len(serving), 1)
        if len(serving) < fewest:
            return Refused()
        overlapping = {device.uuid: self.overlap(wish, [device]) for device in serving}
        unbooked = [device for device in serving if not overlapping[device.uuid]]
        if len(unbooked) < fewest:
            return Refused(overlap=next(filter(None, overlapping.values())))
        most = 1 if is_mig else wish.request.most or len(unbooked)
        delayed = None
        for among in unbooked, [d for d in unbooked if not self.delayed_by(_with(wish, [d]))]:
            for count in range(min(most, len(among)), fewest - 1, -1):
                booking = _with(wish, self._best(wish, among, count))
                if may_delay or not (delayed := self.delayed_by(booking)):
                    return booking
        return Refused(delayed=delayed)

    def first_time(
        self, wish: Claim, candidates: Sequence[Device], may_delay: bool
    ) -> float | None:
        """The first later beginning at which a refused booking could be made, if one is known."""
        begins_at = wish.begins_at or 0.0
        seconds = (wish.until or 0.0) - begins_at
        ends = [c.until for c in (*self.holders, *self.booked) if c.until and c.until < FOREVER]
        for waiter in self._overdue():
            start = self._start_of(waiter, self.booked)
            ends += [start + waiter.seconds_to_clear] if start is not None else []
        for moment in sorted({math.ceil(end) for end in ends if begins_at < end < math.inf}):
            later = replace(wish, begins_at=moment, until=moment + seconds)
            if not isinstance(self.choose(later, candidates, may_delay), Refused):
                return moment
        return None

    def overlap(self, wish: Claim, devices: Sequence[Device]) -> Claim | None:
        """Another booking or reservation that has one of these devices within the wish's times."""
        for other in (*self.holders, *self.booked):
            is_timed = other.is_booking or (other.is_reservation and not other.has_process)
            if is_timed and other.id not in (wish.id, *wish.ancestors):
                meets = overlaps(other, wish.begins_at or self.now, wish.until or 0.0)
                if meets and any(is_on(other, device) for device in devices):
                    return other
        return None

    def devices_of(self, booking: Claim) -> list[Device]:
        return [device for device in self.devices if is_on(booking, device)]

    def delayed_by(self, booking: Claim) -> Claim | None:
        """An overdue waiter that this booking, or this longer version of one, would delay.

        Where the holders have no limit, a waiter's start is not known. It then counts as delayed
        unless enough of its devices are left with no booking at all, since those are kept for it.
        """
        others = [other for other in self.booked if other.id != booking.id]
        booked = sorted([*others, booking], key=lambda other: other.begins_at or 0.0)
        for waiter in self._overdue():
            if set(waiter.wait.candidates).isdisjoint(booking.devices):
                continue
            if (before := self._start_of(waiter, self.booked)) is None:
                continue
            if before < math.inf:
                if (self._start_of(waiter, booked) or math.inf) > before:
                    return waiter
                continue
            states, fewest, _ = prospect_of(self._holdings, waiter)
            in_reach = (self._holdings.devices[u] for u in self._holdings.within_reach(states))
            if sum(not any(is_on(b, device) for b in booked) for device in in_reach) < fewest:
                return waiter
        return None

    def _overdue(self) -> list[Claim]:
        """The waiters for which this host keeps devices."""
        return [
            waiter
            for waiter in self.waiters
            if not (waiter.parent or waiter.wait.unresponsive)
            and queue.keeps_devices(waiter, self.policy, self.now)
        ]

    def _start_of(self, waiter: Claim, booked: Sequence[Claim]) -> float | None:
        """When it could start at the latest. None if it has too few devices in any case."""
        holdings = self._holdings
        states, fewest, _ = prospect_of(holdings, waiter)
        if len(holdings.within_reach(states)) < fewest:
            return None
        calendar = Booked(booked, holdings)
        return max(
            estimate(holdings, calendar, waiter, states, fewest, self.now).start_by, self.now
        )

    def _best(self, wish: Claim, among: Sequence[Device], count: int) -> list[Device]:
        """Devices whose holders will be gone, and of those the ones that have other bookings.

        Every booking on a further device would keep one more job with no limit waiting.
        """
        states = self._holdings.states()

        def is_clear(device: Device) -> bool:
            in_the_way = blockers(_with(wish, [device]), self.devices, self.holders, self.now)
            return not in_the_way and states[device.uuid].name != BUSY

        clear = list(filter(is_clear, among))
        if len(clear) < count:
            others = [device for device in among if device not in clear]
            return clear + placement.choose(wish, others, count - len(clear))
        booked = [d for d in clear if any(is_on(other, d) for other in self.booked)]
        return placement.choose(wish, booked if len(booked) >= count else clear, count)

    def _is_in_service(self, device: Device) -> bool:
        """Whether it is sound, and no drain without an end is on it."""
        endless = [claim for claim in self.holders if claim.is_drain and not claim.is_booking]
        return Holdings([device], endless).states()[device.uuid].name not in (DRAINED, UNHEALTHY)

    @functools.cached_property
    def _holdings(self) -> Holdings:
        return Holdings(self.devices, self.holders)


def most_gpus_at_once(booking: Claim, others: Sequence[Claim]) -> float:
    """The most GPUs that a booking and its user's other bookings and reservations hold together."""
    begins_at, until = booking.begins_at or 0.0, booking.until or 0.0
    own = [
        other
        for other in others
        if other.user == booking.user
        and other.id != booking.id
        and other.is_reservation
        and other.is_charged
        and not other.ended
        and overlaps(other, begins_at, until)
    ]
    moments = {max(other.begins_at or 0.0, begins_at) for other in own}
    at_once = (sum(c.weight for c in own if overlaps(c, at, at + 0.001)) for at in moments)
    return booking.weight + max(at_once, default=0.0)


def _with(wish: Claim, devices: Sequence[Device]) -> Claim:
    in_order = sorted(devices, key=lambda device: device.index)
    weight = sum(usage.weight(wish, device) for device in devices)
    return replace(wish, devices=tuple(device.uuid for device in in_order), weight=weight)
