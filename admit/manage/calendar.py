"""Storing, finding and ending a booking, which may be a reservation or a drain, on any host."""

import contextlib
import time

from admit.errors import AdmitError, ConfigError, StoreDown
from admit.machine.calendar import pool_calendar
from admit.machine.fair_share import publish_standing
from admit.machine.machine import Machine
from admit.machine.other_folders import goes_on_in_an_outage, look_for_other_folders
from admit.machine.reconcile import Reconciled
from admit.model.booking import ended, is_live, latest_of
from admit.model.booking_words import describe_times
from admit.model.claim import Claim
from admit.util.users import current_user

_HOLDS_HERE = "it holds on this host, and reaches Redis later"


def store(machine: Machine, booking: Claim, decided_on: Reconciled, action: str) -> bool:
    """Store a version for this host. False, with nothing stored, if Redis has had news meanwhile.

    Redis comes first, since the quota of a user who books on two hosts at once is decided there,
    and so is which of two containers gets a card.
    """
    calendar = machine.folder.calendar
    if decided_on.outage and _needs_redis(machine, booking):
        raise AdmitError(str(decided_on.outage), "try again when it is back")
    machine.note_outage(decided_on.outage, _HOLDS_HERE)
    with calendar.drafted(booking) as publish:
        if machine.has_redis and not decided_on.outage:
            if booking.is_reservation:
                look_for_other_folders(machine, booking.devices, even_if_recent=True)
            stamp, act = decided_on.calendar_stamp, (action, described(booking))
            try:
                if not pool_calendar(machine).put(booking, stamp, act):
                    return False
            except StoreDown as outage:
                if _needs_redis(machine, booking):
                    fix = f"when it is back, see in `admit status` whether it has {booking.id}"
                    raise AdmitError(str(outage), fix) from None
                machine.note_outage(outage, _HOLDS_HERE)
        publish()
    return True


def _needs_redis(machine: Machine, booking: Claim) -> bool:
    """Whether this host's word is too little to keep every job off the devices."""
    uuids = machine.gpus() if booking.is_drain else booking.devices
    return not goes_on_in_an_outage(machine, uuids)


def tell_of_change(machine: Machine) -> None:
    """Have this host's waiters plan again, and its preemptible jobs see whether they must end."""
    folder = machine.folder
    folder.touch()
    folder.ring_front()
    for claim in folder.scan(with_waiters=False).held:
        if claim.request.preemptible:
            folder.ring(claim.id)
    if machine.has_redis:
        with contextlib.suppress(StoreDown):
            pool_calendar(machine).take_due_steps()


def live_bookings(machine: Machine) -> list[Claim]:
    """Those that have not ended: in the whole pool or, in an outage, on this host."""
    versions = [claim for claim in machine.folder.calendar.entries() if claim.is_booking]
    if machine.has_redis:
        with contextlib.suppress(StoreDown):
            versions += pool_calendar(machine).read().bookings
    now = time.time()
    return [claim for claim in latest_of(versions) if is_live(claim, now)]


def end_booking(machine: Machine, booking: Claim) -> None:
    """A host that has it, and is not this one, hears from Redis."""
    ending = "released" if booking.user == current_user() else "cancelled"
    last = ended(booking, ending, time.time())
    if is_here := bool(machine.folder.calendar.get(booking.id)):
        machine.folder.calendar.put(last)
    try:
        if machine.has_redis:
            pool = pool_calendar(machine)
            pool.take_due_steps()  # so that the hours for which it has held are counted
            pool.put(last, act=("undrain" if booking.is_drain else "release", described(booking)))
    except StoreDown as outage:
        if not is_here:
            raise
        machine.note_outage(outage, "it is over on this host, and in Redis later")
    with contextlib.suppress(ConfigError):
        tell_of_change(machine)
    if booking.user == current_user():
        publish_standing(machine)


def described(booking: Claim) -> str:
    """For the history's events."""
    where = " ".join((booking.host, *(booking.request.devices or ())))
    why = f": {booking.reason}" if booking.reason else ""
    return f"{booking.id}, {where} {describe_times(booking)}{why}"
