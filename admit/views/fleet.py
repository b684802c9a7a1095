"""Every host in the pool, from Redis alone: live claims, and what each exporter last read."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from admit.claims.calendar import Calendar
from admit.machine.calendar import fetch, pool_calendar
from admit.machine.machine import Machine
from admit.model.claim import EVERY_DEVICE, Claim
from admit.model.device import Device, identified_gpus
from admit.model.policy import Policy
from admit.planner import queue
from admit.planner.holdings import DRAINED, LEASED, UNHEALTHY
from admit.util.host_names import natural_order
from admit.views import describe
from admit.views.recent_use import pool_policy
from admit.views.runners import describe_held, describe_runners
from admit.views.schema import DeviceStatus, HostStatus, Status

if TYPE_CHECKING:
    from admit.model.readings import Published, Readings
    from admit.store.fleet import Fleet


def fleet_status(machine: Machine) -> Status:
    from admit.store.host_drains import drained_hosts
    from admit.store.jobs import read_runners

    fleet, registry, calendar = _store(machine), machine.registry, pool_calendar(machine)
    bring_pool_up_to_date(machine)
    bookings, now = calendar.live(), time.time()
    registered = {entry.claim.id: entry for entry in registry.everything()}
    claims = [entry.claim for entry in registered.values()]
    names = {*fleet.hosts(), *(c.host for c in claims), *drained_hosts(machine.connection)}
    names |= {booking.host for booking in bookings}
    published = _by_machine(machine, fleet.read(sorted(names, key=natural_order)))
    calendars = _calendars(bookings, published)
    for name, entries in calendars.items():
        begun = [claim for claim in entries if claim.is_drain and claim.since <= now]
        published[name] = published[name]._replace(drains=published[name].drains + begun)
    for host in published.values():
        claims += [
            c for c in (host.fresh.unregistered if host.fresh else ()) if c.id not in registered
        ]
    holders = [claim for claim in claims if claim.holds_lease]
    stale = describe.find_stale(holders, registered, machine.settings.namespace)

    # Match leases to hosts by UUID: a container has a name of its own, but its machine's GPUs.
    holders_on: defaultdict[str, list[Claim]] = defaultdict(list)
    for claim in holders:
        for uuid in claim.devices:
            holders_on[uuid].append(claim)
    seen = {d.uuid for host in published.values() if host.readings for d in host.readings.devices}
    unseen: defaultdict[str, list[str]] = defaultdict(list)
    for uuid in sorted(holders_on.keys() - seen - {EVERY_DEVICE}):
        unseen[holders_on[uuid][0].host].append(uuid)

    policy = pool_policy(machine)
    waiters = queue.in_order(claims, policy, now)
    waiting_on, waiter_ids = {claim.host for claim in waiters}, {claim.id for claim in waiters}
    hosts = [
        _describe_host(
            name,
            host,
            unseen[name],
            holders_on,
            stale,
            waiter_ids,
            [claim for claim in calendars[name] if claim.since > now],
            policy.on(name),
        )
        for name, host in published.items()
        if host.readings or host.drains or unseen[name] or name in waiting_on or calendars[name]
    ]
    booked = [
        booking
        for name, host in published.items()
        for booking in describe.bookings(
            name, calendars[name], host.readings.devices if host.readings else (), holders, now
        )
    ]
    waiting = [describe.waiter(claim, claim.reason, claim.wait.start_by) for claim in waiters]
    drains = [
        drain
        for name, host in published.items()
        for drain in describe.drains(
            name, host.drains, host.readings.devices if host.readings else ()
        )
    ]
    runners = read_runners(machine.connection)
    return Status(
        hosts,
        waiting,
        describe_runners(runners),
        drains,
        held=describe_held(runners),
        bookings=sorted(booked, key=lambda booking: booking.begins_at),
    )


def bring_pool_up_to_date(machine: Machine) -> None:
    """Give Redis this host's bookings, and have it count any that have begun or ended unnoticed."""
    fetch(machine, Calendar(machine.settings.lasting_folder))
    pool_calendar(machine).take_due_steps()


def _calendars(
    bookings: Sequence[Claim], published: Mapping[str, "Published"]
) -> defaultdict[str, list[Claim]]:
    """The bookings by host: the one that is published with their cards, or else the one named."""
    host_of = {
        device.gpu: name
        for name, host in published.items()
        for device in (host.readings.devices if host.readings and bookings else ())
    }
    found = defaultdict[str, list[Claim]](list)
    for booking in bookings:
        names = (host_of[gpu] for gpu in booking.hardware.gpus if gpu in host_of)
        found[next(names, booking.host)].append(booking)
    return found


def _by_machine(machine: Machine, published: dict[str, "Published"]) -> dict[str, "Published"]:
    """Sort out the published hosts by their cards, since names can be shared or changed.

    A renamed host is shown once, and each of two namesakes has its own drains.
    """
    from admit.store.fleet import own_name
    from admit.store.host_drains import HostDrains, drained_gpus, is_for

    drained = drained_gpus(machine.connection)
    heard = {d.gpu for host in published.values() if host.fresh for d in host.fresh.devices}
    found = {}
    for name, host in published.items():
        gpus = identified_gpus(host.readings.devices if host.readings else ())
        if gpus and not host.fresh and heard.issuperset(gpus):
            host = host._replace(readings=None)
        if drained.isdisjoint(gpus):
            drains = [drain for drain in host.drains if is_for(drain, gpus)]
        else:
            drains = HostDrains(machine.connection, own_name(name)).among(host.drains, gpus)
        found[name] = host._replace(drains=drains)
    # A drain that is filed under a machine's earlier name does not bring that name back.
    placed = {drain.id for host in found.values() if host.readings for drain in host.drains}
    for name, host in found.items():
        if not host.readings:
            left = (d for d in host.drains if d.id not in placed)
            own = [d for d in left if not d.hardware.gpus or not heard.issuperset(d.hardware.gpus)]
            found[name] = host._replace(drains=own)
    return found


def namesakes(machine: Machine) -> bool:
    """Whether a machine with other cards is in the pool under this one's name."""
    from admit.store.fleet import own_name

    host, devices = machine.settings.host, machine.probe.devices
    fleet, mine = _store(machine), {uuid for d in devices for uuid in (d.uuid, d.gpu)}
    published = fleet.read([name for name in fleet.hosts() if own_name(name) == host])
    theirs = [identified_gpus(p.fresh.devices) for p in published.values() if p.fresh]
    claims = (entry.claim for entry in machine.registry.everything())
    theirs += [c.devices for c in claims if c.host == host and c.folder != machine.folder.identity]
    return bool(identified_gpus(devices)) and any(u and mine.isdisjoint(u) for u in theirs)


def known_hosts(machine: Machine) -> list[str]:
    """The hosts that have had an exporter in the last week, or have a lease or a waiter now."""
    with_claims = (entry.claim.host for entry in machine.registry.everything())
    return sorted({*_store(machine).hosts(), *with_claims}, key=natural_order)


def devices_of(machine: Machine, host: str) -> list[Device]:
    """A host's devices as its exporter last published them, however long ago."""
    readings = _store(machine).read([host])[host].readings
    return list(readings.devices) if readings else []


def _store(machine: Machine) -> "Fleet":
    from admit.store.fleet import Fleet

    return Fleet(machine.connection)


def _describe_host(
    name: str,
    host: "Published",
    unseen: Sequence[str],
    holders_on: Mapping[str, list[Claim]],
    stale: Mapping[str, str],
    waiter_ids: Collection[str],
    booked: Sequence[Claim],
    policy: Policy,
) -> HostStatus:
    readings, fresh = host.readings, host.fresh
    uuids = [device.uuid for device in (readings.devices if readings else ())]
    holders = {c.id: c for uuid in (*uuids, *unseen) for c in holders_on.get(uuid, ())}
    claims = [*holders.values(), *host.drains]
    shown: list[DeviceStatus] = []
    if fresh:
        devices = as_held_now(fresh, holders)
        kept_for = {kept.device: kept.claim for kept in fresh.kept if kept.claim in waiter_ids}
        shown = describe.devices(
            devices, claims, stale, fresh.sightings, kept_for, fresh.strangers, booked
        )
    elif readings:
        shown = _describe_unread(map(Device.unread, readings.devices), claims, stale)
    if unseen:
        shown += describe.unlisted(unseen, claims, stale, lost=bool(fresh))
    return HostStatus(
        host=name,
        simulated=readings.simulated if readings else None,
        devices=shown,
        read_at=time.time() - host.age if readings else None,
        silent=bool(readings and not fresh),
        version=readings.version if readings else None,
        owners=policy.owners,
        guests=policy.guests,
    )


def as_held_now(readings: "Readings", holders: Mapping[str, Claim]) -> list[Device]:
    """A host's published devices, less the processes of jobs that have ended since.

    The leases are newer than the readings, so those processes would pass for outside use.
    """
    owners = {(s.device, pid): s.claim for s in readings.sightings for pid in s.pids}
    devices = []
    for device in readings.devices:
        if owners and device.processes:
            kept, freed = [], 0
            for process in device.processes:
                if (owner := owners.get((device.uuid, process.pid))) is None:
                    kept.append(process)
                elif owner in holders:
                    kept.append(replace(process, claim=owner))
                else:
                    freed += process.memory or device.memory_used or 0
            device = replace(device, processes=tuple(kept))
            if freed and device.memory_used is not None:
                used = max(device.memory_used - freed, 0)
                device = replace(device, memory_used=used, utilization=None)
        devices.append(device)
    return devices


def _describe_unread(
    devices: Iterable[Device], claims: Sequence[Claim], stale: Mapping[str, str]
) -> list[DeviceStatus]:
    """The status of devices with no reading. Their state is unknown unless a claim gives it."""
    told = LEASED, DRAINED, UNHEALTHY
    return [
        replace(d, state=d.state if d.state in told else None, share_room_bytes=None)
        for d in describe.devices(list(devices), claims, stale)
    ]
