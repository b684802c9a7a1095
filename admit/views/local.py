"""The status of this host, read afresh."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from admit.claims.attribution import attribute
from admit.errors import StoreDown
from admit.machine.machine import Machine
from admit.model.device import Device
from admit.planner.plan import plan
from admit.views.describe import (
    describe_devices,
    describe_waiter,
    find_stale,
)
from admit.views.schema import HostStatus, Status

if TYPE_CHECKING:
    from admit.model.readings import LeaseObservation


def local_status(machine: Machine) -> Status:
    """This host, read afresh. With Redis down it warns, and shows what the claims tell."""
    machine.warm_up()
    devices = machine.probe.read()
    uuids = tuple(device.uuid for device in devices)
    scan = machine.folder.scan()
    survey = machine.survey(scan, uuids)
    machine.note_outage(survey.outage, "showing this host's claims alone")
    machine.tidy(scan)
    host = machine.settings.host
    stale: dict[str, str] = {}
    observations: Sequence[LeaseObservation] = ()
    published: Sequence[Device] = ()
    if machine.namespace and not survey.outage:
        from admit.store.fleet import Fleet

        with contextlib.suppress(StoreDown):
            registered = machine.registry.find([claim.id for claim in survey.holders])
            stale = find_stale(survey.holders, registered, machine.namespace)
            if readings := Fleet(machine.connection).read([host])[host].fresh:
                observations, published = readings.sightings, readings.devices
    waiters = machine.folder.live_waiters(scan) + survey.foreign_waiters
    waiters = [claim for claim in waiters if not set(claim.candidates).isdisjoint(uuids)]
    devices = attribute(devices, survey.holders)
    shown = describe_devices(
        _with_mig_activity(devices, published), survey.holders, stale, observations
    )
    decision = plan(devices, survey.holders + waiters, machine.policy, time.time())
    return Status(
        [HostStatus(host, bool(machine.settings.simulate), shown, time.time(), silent=False)],
        [describe_waiter(claim, decision.reasons[claim.id]) for claim in decision.queue],
    )


def _with_mig_activity(devices: Sequence[Device], published: Sequence[Device]) -> list[Device]:
    """It takes two readings some time apart, so only the exporter has it."""
    activity = {device.uuid: device.utilization for device in published if device.kind == "mig"}
    return [
        replace(d, utilization=activity[d.uuid]) if d.uuid in activity and not d.fault else d
        for d in devices
    ]
