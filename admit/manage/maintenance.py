"""Maintenance windows: drains for set times, which are bookings that nobody runs in."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from admit.errors import Impossible
from admit.machine.calendar import pool_calendar
from admit.machine.machine import Machine
from admit.machine.reconcile import reconcile
from admit.manage import drains
from admit.manage.calendar import described, live_bookings, store, tell_of_change
from admit.model.booking import for_machine, overlaps
from admit.model.booking_words import describe_times
from admit.model.claim import Claim
from admit.model.device import Device
from admit.planner.calendar import is_on
from admit.util.moments import format_in_full


def schedule(machine: Machine, windows: Sequence[Claim], devices: Sequence[Device]) -> None:
    """Put windows of one host and one time in its calendar: all, or on an overlap none."""
    host, gpus = windows[0].host, windows[0].hardware.gpus
    if not drains.is_here(machine, host, gpus):
        pool, unsent = pool_calendar(machine), list(windows)
        while unsent:
            stamp = pool.stamp()
            _refuse_overlaps(unsent, bookings_of(machine, host, gpus), devices)
            if pool.put(_from_now(unsent[0]), stamp, ("drain", described(unsent[0]))):
                del unsent[0]
        return
    with machine.folder.calendar.locked():
        unsent = list(windows)
        while unsent:
            found = reconcile(machine, machine.folder.scan(), ())
            begun = [claim for claim in found.holders if claim.is_booking]
            _refuse_overlaps(unsent, [*begun, *found.booked], devices)
            if store(machine, _from_now(unsent[0]), found, "drain"):
                del unsent[0]
    tell_of_change(machine)


def bookings_of(machine: Machine, host: str, gpus: tuple[str, ...]) -> list[Claim]:
    return for_machine(live_bookings(machine), host, gpus)


def _from_now(window: Claim) -> Claim:
    """Less any time that has passed since it was asked for, which a booking may have had."""
    begins_at = min(max(window.since, math.floor(time.time())), window.until or 0)
    return replace(window, since=begins_at, started_at=begins_at, begins_at=begins_at)


def _refuse_overlaps(
    windows: Sequence[Claim], bookings: Sequence[Claim], devices: Sequence[Device]
) -> None:
    """Nobody's booking is taken from them in passing. Windows may overlap each other."""
    begins_at, until = windows[0].begins_at or 0, windows[0].until or 0
    wanted = [device for device in devices if any(is_on(window, device) for window in windows)]
    rivals = [
        booking
        for booking in bookings
        if booking.is_reservation and (not devices or any(is_on(booking, d) for d in wanted))
    ]
    if not (other := next((c for c in rivals if overlaps(c, begins_at, until)), None)):
        return
    ends = sorted(math.ceil(booking.until or 0) for booking in rivals)
    free = (t for t in ends if not any(overlaps(c, t, t + until - begins_at) for c in rivals))
    first_time = next(moment for moment in free if moment > begins_at)
    raise Impossible(
        f"those devices are {describe_times(other)}",
        f"the first time that would do is {format_in_full(first_time)}, "
        f"or run `admit release {other.id} --force`",
    )
