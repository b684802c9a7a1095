"""The status of this host, read afresh."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import admit
from admit.claims.attribution import attribute
from admit.errors import StoreDown
from admit.machine.fair_share import with_standings
from admit.machine.machine import Machine
from admit.machine.reconcile import clean_up, reconcile
from admit.machine.strangers import can_tell_apart, find_strangers
from admit.model.claim import EVERY_DEVICE, Claim
from admit.model.device import UNIDENTIFIED, Device
from admit.planner.explanation import explain
from admit.planner.plan import plan, start_by
from admit.util.moments import format_in_full
from admit.views import describe
from admit.views.runners import describe_held, describe_runners, local_notices
from admit.views.schema import HostStatus, Status

if TYPE_CHECKING:
    from admit.model.readings import LeaseObservation
    from admit.model.runner_notice import RunnerNotice


def local_status(machine: Machine) -> Status:
    """This host's devices, queue and runners. With Redis down it warns, and shows the folder's."""
    machine.warm_up()
    return status_of(machine, machine.probe.read())


def status_of(
    machine: Machine, devices: Sequence[Device], observations: "Sequence[LeaseObservation]" = ()
) -> Status:
    """The same for devices that have been read already, so that it puts no load on the driver."""
    scan = machine.folder.scan()
    devices = _with_lost_card_known(devices, scan.held)
    uuids = tuple(device.uuid for device in devices)
    reconciled = reconcile(machine, scan, uuids)
    machine.note_outage(reconciled.outage, "showing this host's claims alone")
    clean_up(machine, scan)
    host = machine.settings.host
    stale: dict[str, str] = {}
    published: Sequence[Device] = ()
    runners_in_redis: Sequence[RunnerNotice] = ()
    if machine.has_redis and not reconciled.outage:
        from admit.store.fleet import Fleet
        from admit.store.jobs import read_runners

        with contextlib.suppress(StoreDown):
            registered = machine.registry.find([claim.id for claim in reconciled.holders])
            stale = describe.find_stale(reconciled.holders, registered, machine.settings.namespace)
            if readings := Fleet(machine.connection).read([host])[host].fresh:
                observations, published = readings.sightings, readings.devices
            runners_in_redis = read_runners(machine.connection)
    waiters = machine.folder.live_waiters(scan) + reconciled.foreign_waiters
    waiters = [claim for claim in waiters if not set(claim.wait.candidates).isdisjoint(uuids)]
    devices = attribute(devices, reconciled.holders)
    holders, now = reconciled.holders, time.time()
    policy = with_standings(machine.folder, scan, reconciled.policy, reconciled.foreign_waiters)
    booked = reconciled.booked
    found = plan(devices, holders + waiters, policy, now, booked)
    kept_for = {uuid: keeper.id for uuid, keeper in found.kept_for.items()}
    active = _with_mig_activity(devices, published)
    shown = describe.devices(
        active, holders, stale, observations, kept_for, find_strangers(devices, holders), booked
    )
    shown += describe.unlisted(_unlisted(scan.held, devices), holders, stale, lost=True)
    simulated, runners = bool(machine.settings.simulate), local_notices(machine, runners_in_redis)
    whose = policy.owners, policy.guests
    return Status(
        [HostStatus(host, simulated, shown, now, False, admit.__version__, *whose)],
        [
            describe.waiter(
                claim.changed(gone_by=found.gone_by.get(claim.id)),
                explain(found, claim, policy, now, format_in_full),
                start_by(claim, devices, holders, now, booked),
            )
            for claim in found.queue
        ],
        describe_runners(runners),
        describe.drains(host, holders, devices),
        held=describe_held(runners),
        bookings=describe.bookings(host, scan.calendar, devices, holders, now),
    )


def _unlisted(held: Sequence[Claim], devices: Sequence[Device]) -> list[str]:
    """The UUIDs of leased devices that the driver does not list, so that their holders still show.

    Another container's leases are left out, since it may well have other cards.
    """
    here = (c for c in held if c.holds_lease and can_tell_apart([c]))
    listed = {uuid for device in devices for uuid in device.uuids}
    return sorted({uuid for claim in here for uuid in claim.devices} - listed - {EVERY_DEVICE})


def _with_lost_card_known(devices: Sequence[Device], held: Sequence[Claim]) -> Sequence[Device]:
    """Where just one card is too broken to give its UUID, give it the one that a lease misses."""
    nameless = [device for device in devices if device.uuid.startswith(UNIDENTIFIED)]
    missed = _unlisted(held, devices)
    if len(nameless) != 1 or len(missed) != 1 or not missed[0].startswith("GPU-"):
        return devices
    return [replace(d, uuid=missed[0]) if d is nameless[0] else d for d in devices]


def _with_mig_activity(devices: Sequence[Device], published: Sequence[Device]) -> list[Device]:
    """Fill in each MIG instance's utilisation from what the exporter last published.

    NVML derives that figure from two samples, and `admit status` takes only one.
    """
    activity = {device.uuid: device.utilization for device in published if device.kind == "mig"}
    return [
        replace(d, utilization=activity[d.uuid]) if d.uuid in activity and not d.fault else d
        for d in devices
    ]
