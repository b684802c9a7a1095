"""The status of this host, read afresh."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from admit.claims.attribution import attribute
from admit.errors import StoreDown
from admit.machine.fair_share import with_standings
from admit.machine.machine import Machine
from admit.machine.reconcile import clean_up, reconcile
from admit.model.device import Device
from admit.planner.explanation import explain
from admit.planner.plan import plan, start_by
from admit.views.describe import (
    describe_devices,
    describe_waiter,
    find_stale,
)
from admit.views.runners import local_runners
from admit.views.schema import HostStatus, Status

if TYPE_CHECKING:
    from admit.model.job import RunnerNotice
    from admit.model.readings import LeaseObservation


def local_status(machine: Machine) -> Status:
    """This host's devices, queue and runners. With Redis down it warns, and shows the folder's."""
    machine.warm_up()
    devices = machine.probe.read()
    uuids = tuple(device.uuid for device in devices)
    scan = machine.folder.scan()
    reconciled = reconcile(machine, scan, uuids)
    machine.note_outage(reconciled.outage, "showing this host's claims alone")
    clean_up(machine, scan)
    host = machine.settings.host
    stale: dict[str, str] = {}
    observations: Sequence[LeaseObservation] = ()
    published: Sequence[Device] = ()
    runners_in_redis: Sequence[RunnerNotice] = ()
    if machine.has_redis and not reconciled.outage:
        from admit.store.fleet import Fleet
        from admit.store.jobs import read_runners

        with contextlib.suppress(StoreDown):
            registered = machine.registry.find([claim.id for claim in reconciled.holders])
            stale = find_stale(reconciled.holders, registered, machine.settings.namespace)
            if readings := Fleet(machine.connection).read([host])[host].fresh:
                observations, published = readings.sightings, readings.devices
            runners_in_redis = read_runners(machine.connection)
    waiters = machine.folder.live_waiters(scan) + reconciled.foreign_waiters
    waiters = [claim for claim in waiters if not set(claim.candidates).isdisjoint(uuids)]
    devices = attribute(devices, reconciled.holders)
    holders, now = reconciled.holders, time.time()
    policy = with_standings(machine.folder, scan, reconciled.policy, reconciled.foreign_waiters)
    found = plan(devices, holders + waiters, policy, now)
    kept_for = {uuid: keeper.id for uuid, keeper in found.kept_for.items()}
    active = _with_mig_activity(devices, published)
    shown = describe_devices(active, holders, stale, observations, kept_for)
    return Status(
        [HostStatus(host, bool(machine.settings.simulate), shown, now, silent=False)],
        [
            describe_waiter(c, explain(found, c, policy, now), start_by(c, devices, holders, now))
            for c in found.queue
        ],
        local_runners(machine, runners_in_redis),
    )


def _with_mig_activity(devices: Sequence[Device], published: Sequence[Device]) -> list[Device]:
    """Fill in each MIG instance's utilisation from what the exporter last published.

    NVML derives that figure from two samples, and `admit status` takes only one.
    """
    activity = {device.uuid: device.utilization for device in published if device.kind == "mig"}
    return [
        replace(d, utilization=activity[d.uuid]) if d.uuid in activity and not d.fault else d
        for d in devices
    ]
