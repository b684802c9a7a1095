"""Keeping this host's calendar and the pool's in step.

The host's copy outlasts an outage and a wiped Redis, and Redis's reaches the other hosts.
"""

import contextlib
import time
from typing import TYPE_CHECKING

from admit.claims.calendar import Calendar
from admit.claims.folder import FolderScan
from admit.errors import ConfigError, StoreError
from admit.machine.machine import Machine
from admit.model import booking
from admit.model.claim import Claim

if TYPE_CHECKING:
    from admit.store.calendar import PoolCalendar

_MOST_ROUNDS = 3


def pool_calendar(machine: Machine) -> "PoolCalendar":
    from admit.store.calendar import PoolCalendar

    return PoolCalendar(machine.connection)


def exchange(machine: Machine, calendar: Calendar, stamp: str, may_send: bool = True) -> bool:
    """Give each side the later versions that the other has. Returns whether either lacked any.

    `stamp` is Redis's present one, by which this costs nothing while neither side has changed.
    A caller in a hurry turns `may_send` off: after a wipe, Redis lacks every booking.
    """
    gpus, entries = machine.gpus(), calendar.entries()
    is_empty = stamp == "" and not any(claim.is_booking for claim in entries)
    if is_empty or calendar.agreed == (stamp, gpus, entries):
        return False
    pool, has_changed = pool_calendar(machine), False
    for _ in range(_MOST_ROUNDS):
        stamp, found = pool.of_machine(machine.settings.host, gpus)
        entries = calendar.entries()
        here = {claim.id: claim for claim in entries if claim.is_booking}
        there, now = {claim.id: claim for claim in found}, time.time()
        for claim in found:
            # With no cards to go by, it may be that of another machine with this name.
            is_ours = gpus or not claim.hardware.gpus
            is_news = claim.id in here or (is_ours and booking.is_live(claim, now))
            if is_news and booking.is_later(claim, here.get(claim.id)):
                calendar.copy(claim)
                has_changed = True
        unsent = [
            claim
            for claim in here.values()
            if booking.is_later(claim, there.get(claim.id))
            and (claim.id in there or now < (claim.until or 0))  # an ending too, for other copies
        ]
        if not (unsent and may_send):
            break
        for claim in unsent:
            pool.put(claim)
        has_changed = True
    calendar.agreed = stamp, gpus, entries  # not those of now: another process may have added one
    return has_changed


def fetch(machine: Machine, calendar: Calendar, may_send: bool = True) -> None:
    """`exchange`, if there is a Redis and it answers."""
    if machine.has_redis:
        with contextlib.suppress(StoreError, ConfigError):
            exchange(machine, calendar, pool_calendar(machine).stamp(), may_send)


def lease_what_has_begun(machine: Machine, scan: FolderScan) -> None:
    """Take each begun booking's leases, on the devices that no earlier job still has.

    Those keep off a release that knows no bookings.
    """
    leased = machine.folder.calendar.leased
    for claim in (c for c in scan.held if c.is_booking and c.is_reservation):
        others = [c for c in scan.held if c.holds_lease and c.token != claim.token]
        uuids = tuple(u for u in claim.devices if not any(other.covers(u) for other in others))
        if leased.get(claim.id) != (terms := (uuids, claim.until, machine.folder.calendar.agreed)):
            machine.leases.renew(claim, uuids)
            leased[claim.id] = terms


def keep_across_reboots(machine: Machine, drain: Claim) -> None:
    """Put a drain of the claim folder in the calendar too."""
    if not machine.folder.calendar.get(drain.id):
        machine.folder.calendar.copy(drain)


def drop_kept_drain(machine: Machine, drain: Claim) -> None:
    """End the calendar's copy of a drain, if it has one."""
    if (kept := machine.folder.calendar.get(drain.id)) and not kept.ended:
        machine.folder.calendar.copy(booking.ended(kept, "released", time.time()))
