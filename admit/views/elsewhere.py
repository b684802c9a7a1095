"""What a waiting request could use instead: other hosts' free devices, or its user's reservation.

Hundreds of waiters may ask in a pool of a thousand hosts, so each answer is from a sample of them.
"""

import itertools
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from admit.errors import Impossible
from admit.machine.calendar import pool_calendar
from admit.machine.machine import Machine
from admit.machine.owners import is_at_home, is_welcome
from admit.model.booking import is_live
from admit.model.claim import Claim, Wait
from admit.model.device import Device, identified_gpus
from admit.model.policy import Policy
from admit.model.readings import Published, Readings
from admit.planner.plan import plan
from admit.planner.selection import eligible
from admit.views.fleet import as_held_now

SAMPLED_HOSTS = 32
MOST_NAMED = 3
_MOST_CONFIRMED = 6
# The names go into a command that the user may paste, and anyone in the pool can publish one.
# This also leaves out a namesake, which `--on` has no name for.
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


def hosts_with_room(machine: Machine, claim: Claim, named_before: Sequence[str] = ()) -> list[str]:
    """A few other hosts that have enough free devices for a waiter, by their exporters' readings.

    Those named before come first, so that the answer stays the same for as long as it is true.
    """
    from admit.store.fleet import Fleet

    fleet = Fleet(machine.connection)
    names = dict.fromkeys([*named_before, *sorted(fleet.latest_hosts(SAMPLED_HOSTS))])
    others = [name for name in names if name != claim.host and _PLAIN_NAME.fullmatch(name)]
    likely = itertools.islice(_likely(claim, fleet.read(others)), _MOST_CONFIRMED)
    confirmed = (name for name, readings in likely if _has_room_now(machine, claim, readings))
    return list(itertools.islice(confirmed, MOST_NAMED))


def own_reservation(claim: Claim, holders: Sequence[Claim]) -> Claim | None:
    """Of the reservations of a waiter's user, the one with most devices that it could use."""
    own = [c for c in holders if c.is_reservation and not c.has_process and c.user == claim.user]
    best = max(own, key=lambda held: (usable_of(held, claim), held.id), default=None)
    return best if best and usable_of(best, claim) else None


def usable_of(reservation: Claim, claim: Claim) -> int:
    """How many of a reservation's devices a waiter could use."""
    return sum(map(reservation.covers, claim.wait.candidates))


def _likely(claim: Claim, hosts: dict[str, Published]) -> Iterator[tuple[str, Readings]]:
    """The hosts that had room when they were last read. It costs no call to Redis."""
    for name, host in hosts.items():
        if not (readings := host.fresh):
            continue
        # A container has a name of its own, but its machine's cards.
        if any(device.uuid in claim.wait.candidates for device in readings.devices):
            continue
        # The readings say that a device is leased, but not whether by a share that has room.
        leases = () if claim.request.share else readings.sightings
        holders = [Claim.of_unknown_holder(lease.claim, lease.device) for lease in leases]
        devices = as_held_now(readings, {holder.id: holder for holder in holders})
        if _would_start(claim, devices, holders + _keepers(readings), host.drains, Policy()):
            yield name, readings


def _has_room_now(machine: Machine, claim: Claim, readings: Readings) -> bool:
    """Whether a host has room by its present leases, and the waiter's user has quota left."""
    uuids = tuple(device.uuid for device in readings.devices)
    view = machine.leases.look(readings.host, uuids, (), [claim.user])
    holders = {c.id: c for c in (*readings.unregistered, *view.claims) if c.holds_lease}
    devices = as_held_now(readings, holders)
    in_the_way = [*holders.values(), *_keepers(readings)]
    policy, now = view.policy.on(readings.host), time.time()
    if not is_welcome(claim, policy):
        return False
    entries: list[Claim] = []
    if view.calendar_stamp:
        _, entries = pool_calendar(machine).of_machine(readings.host, identified_gpus(devices))
    in_the_way += (c for c in entries if is_live(c, now) and c.since <= now)
    booked = [c for c in entries if is_live(c, now) and c.since > now]
    there = replace(claim, at_home=is_at_home(claim.user, policy))
    return _would_start(there, devices, in_the_way, view.drains, policy, booked)


def _keepers(readings: Readings) -> list[Claim]:
    """Claims that stand for the keepers of a host's kept devices, as if they held them."""
    return [Claim.of_unknown_holder(kept.claim, kept.device) for kept in readings.kept]


def _would_start(
    claim: Claim,
    devices: Sequence[Device],
    holders: Sequence[Claim],
    drains: Sequence[Claim],
    policy: Policy,
    booked: Sequence[Claim] = (),
) -> bool:
    from admit.store.host_drains import is_for

    try:
        uuids = tuple(device.uuid for device in eligible(claim.request, devices, "that host"))
    except Impossible:
        return False
    request = replace(claim.request, order="first")  # which devices is no matter, and this is quick
    if request.max_used is None:
        request = replace(request, max_used=devices[0].max_used)
    newcomer = Claim(
        claim.id, user=claim.user, request=request, at_home=claim.at_home, wait=Wait(uuids)
    )
    gpus = identified_gpus(devices)
    claims = [newcomer, *holders, *(drain for drain in drains if is_for(drain, gpus))]
    return claim.id in plan(devices, claims, policy, time.time(), booked).grants
