"""What `admit status` and `admit.devices()` show. The field names are the JSON keys."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from admit.claim import Claim
from admit.device import UNIDENTIFIED, Device
from admit.errors import StoreDown
from admit.host.processes import attribute
from admit.machine import Machine
from admit.planner import usage
from admit.planner.plan import plan
from admit.policy import Policy

if TYPE_CHECKING:
    from admit.store.fleet import Sighting
    from admit.store.registry import Registered

# A holder may not have been in touch with Redis yet, as after an outage.
_REGISTERS_WITHIN = 2.0
_NO_POLICY = Policy()


@dataclass(frozen=True)
class LeaseStatus:
    id: str
    user: str
    name: str | None
    pid: int | None
    started_at: float | None
    """Like every time here, in seconds since 1970."""
    stale: str | None
    """`silent`, `orphaned` or `idle`; None for a lease that is not known to be stale."""
    kind: str
    """`job` or `reservation`."""
    until: float | None
    parent: str | None
    sweep: str | None
    share_bytes: int | None
    memory_used_bytes: int | None
    """By the processes that can be traced to this lease."""
    over_share: bool
    note: str | None
    last_active_at: float | None
    """When the host's exporter last saw work on this device, or else began to watch."""
    idle_seconds: float | None
    """For how long since then it has seen none."""


@dataclass(frozen=True)
class DeviceStatus:
    uuid: str | None
    index: int | None
    """As `nvidia-smi` numbers it; for a MIG instance, its GPU's. Always known on this host."""
    kind: str
    """`gpu` or `mig`."""
    name: str | None
    state: str | None
    """`free`, `leased`, `busy`, `drained` or `unhealthy`. Always known on this host."""
    reason: str | None
    memory_total_bytes: int | None
    memory_used_bytes: int | None
    utilization_ratio: float | None
    """For a MIG instance, known only on Hopper and later, through the host's exporter."""
    leases: list[LeaseStatus]
    label: str
    """How `--devices` names it: `3`, or `3:1` for a MIG instance."""
    profile: str | None


@dataclass(frozen=True)
class WaiterStatus:
    id: str
    user: str
    host: str
    since: float
    reason: str | None
    name: str | None
    wants: str
    priority: str


@dataclass(frozen=True)
class HostStatus:
    host: str
    simulated: bool | None
    devices: list[DeviceStatus]
    read_at: float | None
    """When its devices were read; None for another host that has no exporter."""
    silent: bool
    """Its exporter has stopped writing, so only its claims are known."""


@dataclass(frozen=True)
class Status:
    hosts: list[HostStatus]
    queue: list[WaiterStatus]


def local_status(machine: Machine) -> Status:
    """This host, read afresh. With Redis down it warns, and shows what the claims tell."""
    machine.warm_up()
    devices = machine.probe.read()
    uuids = tuple(device.uuid for device in devices)
    listing = machine.folder.scan()
    survey = machine.survey(listing, uuids)
    machine.note_outage(survey.outage, "showing this host's claims alone")
    machine.tidy(listing)
    host = machine.settings.host
    stale: dict[str, str] = {}
    sightings: Sequence[Sighting] = ()
    published: Sequence[Device] = ()
    if machine.namespace and not survey.outage:
        from admit.store.fleet import Fleet

        with contextlib.suppress(StoreDown):
            registered = machine.registry.find([claim.id for claim in survey.holders])
            stale = find_stale(survey.holders, registered, machine.namespace)
            if readings := Fleet(machine.connection).read([host])[host].fresh:
                sightings, published = readings.sightings, readings.devices
    waiters = machine.folder.live_waiters(listing) + survey.foreign_waiters
    waiters = [claim for claim in waiters if not set(claim.candidates).isdisjoint(uuids)]
    devices = attribute(devices, survey.holders)
    shown = describe_devices(
        _with_mig_activity(devices, published), survey.holders, stale, sightings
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


def find_stale(
    holders: Sequence[Claim], registered: "Mapping[str, Registered]", namespace: str
) -> dict[str, str]:
    """By id, why each of these live claims is stale in Redis, for those that are."""
    stale = {}
    for claim in holders:
        if not claim.holds_lease or claim.namespace != namespace or claim.started_at is None:
            continue
        if claim.unattended:
            stale[claim.id] = claim.unattended
        elif claim.id not in registered:
            if time.time() - claim.started_at > _REGISTERS_WITHIN:
                stale[claim.id] = "orphaned"
        elif registered[claim.id].silent:
            stale[claim.id] = "silent"
    return stale


def describe_devices(
    devices: Sequence[Device],
    holders: Sequence[Claim],
    stale: Mapping[str, str],
    sightings: "Sequence[Sighting]" = (),
) -> list[DeviceStatus]:
    states = plan(devices, holders, _NO_POLICY, time.time()).states
    leases = sorted((c for c in holders if c.holds_lease), key=lambda c: (c.since, c.id))
    seen = {(sighting.claim, sighting.device): sighting for sighting in sightings}
    return [
        DeviceStatus(
            uuid=None if device.uuid.startswith(UNIDENTIFIED) else device.uuid,
            index=device.index,
            kind=device.kind,
            name=device.name,
            state=states[device.uuid].name,
            reason=states[device.uuid].reason,
            memory_total_bytes=device.memory_total,
            memory_used_bytes=device.memory_used,
            utilization_ratio=device.utilization,
            leases=[
                describe_lease(
                    claim, device, stale.get(claim.id), seen.get((claim.id, device.uuid))
                )
                for claim in leases
                if claim.covers(device.uuid)
            ],
            label=device.label,
            profile=device.profile,
        )
        for device in devices
    ]


def describe_waiter(claim: Claim, reason: str | None) -> WaiterStatus:
    request = claim.request
    return WaiterStatus(
        id=claim.id,
        user=claim.user,
        host=claim.host,
        since=claim.since,
        reason=reason,
        name=claim.name or None,
        wants=request.wants(),
        priority=request.priority,
    )


def describe_lease(
    claim: Claim, device: Device, stale: str | None = None, sighting: "Sighting | None" = None
) -> LeaseStatus:
    share = None
    if claim.share_bytes:  # as granted, since a lost card no longer tells its size
        share = dict(zip(claim.devices, claim.share_bytes, strict=False)).get(device.uuid)
    traced = any(p.claim == claim.id and p.memory is not None for p in device.processes or ())
    used = usage.used_by(claim, device) if traced else None
    return LeaseStatus(
        id=claim.id,
        user=claim.user,
        name=claim.name or None,
        pid=claim.pid,
        started_at=claim.started_at,
        stale=stale or ("idle" if sighting and sighting.idle else None),
        kind=claim.kind,
        until=claim.until,
        parent=claim.parent,
        sweep=claim.sweep,
        share_bytes=share,
        memory_used_bytes=used,
        over_share=share is not None and (used or 0) > share,
        note=claim.reason,
        last_active_at=sighting.last_active if sighting else None,
        idle_seconds=sighting.idle_seconds if sighting else None,
    )
