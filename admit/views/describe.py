"""Turning devices and claims into their status. It reads nothing but the clock."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from admit.model.booking import is_live
from admit.model.claim import Claim
from admit.model.device import UNIDENTIFIED, Device
from admit.planner import usage
from admit.planner.calendar import blockers, is_on
from admit.planner.explanation import with_advice
from admit.planner.holdings import FREE, UNHEALTHY, Holdings, is_drained_by
from admit.views.schema import (
    BlockerStatus,
    BookingStatus,
    DeviceStatus,
    DrainStatus,
    LeaseStatus,
    StrangerStatus,
    WaiterStatus,
)

if TYPE_CHECKING:
    from admit.model.readings import LeaseObservation, Registered, Stranger

# A claim younger than this may be absent from Redis and not stale, as just after an outage.
_REGISTERS_WITHIN = 2.0
_UNLISTED = "lost, or hidden from here: the driver does not list it"


def find_stale(
    holders: Sequence[Claim], registered: "Mapping[str, Registered]", namespace: str
) -> dict[str, str]:
    """By id, why each of these live claims is stale in Redis, for those that are."""
    stale = {}
    for claim in holders:
        if not claim.holds_lease or claim.namespace != namespace or claim.started_at is None:
            continue
        if claim.processes.unattended:
            stale[claim.id] = claim.processes.unattended
        elif claim.id not in registered:
            if time.time() - claim.started_at > _REGISTERS_WITHIN:
                stale[claim.id] = "orphaned"
        elif registered[claim.id].silent:
            stale[claim.id] = "silent"
    return stale


def devices(
    devices: Sequence[Device],
    holders: Sequence[Claim],
    stale: Mapping[str, str],
    observations: "Sequence[LeaseObservation]" = (),
    kept_for: Mapping[str, str] | None = None,
    strangers: "Sequence[Stranger]" = (),
    booked: Sequence[Claim] = (),
) -> list[DeviceStatus]:
    """`kept_for` has the id of each kept device's keeper, by UUID."""
    holdings, kept_for = Holdings(devices, holders), kept_for or {}
    states = holdings.states()
    leases = sorted((c for c in holders if c.holds_lease), key=lambda c: (c.since, c.id))
    seen = {(observation.claim, observation.device): observation for observation in observations}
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
                lease(claim, device, stale.get(claim.id), seen.get((claim.id, device.uuid)))
                for claim in leases
                if claim.covers(device.uuid)
            ],
            label=device.label,
            profile=device.profile,
            kept_for=kept_for.get(device.uuid) if states[device.uuid].name == FREE else None,
            strangers=[_describe_stranger(s, leases) for s in strangers if s.device == device.uuid],
            share_room_bytes=0 if device.uuid in kept_for else holdings.share_room(device.uuid),
            booked_from=next((c.begins_at for c in booked if is_on(c, device)), None),
        )
        for device in devices
    ]


def unlisted(
    uuids: Iterable[str], claims: Sequence[Claim], stale: Mapping[str, str], lost: bool
) -> list[DeviceStatus]:
    """The status of leased devices that are known by their UUIDs alone.

    They are `lost` if their host's driver has been asked, and does not list them.
    """
    # Only a drain of the whole host, or by UUID, can be matched to these.
    found = []
    for device in devices([Device(uuid, -1) for uuid in uuids], claims, stale):
        uuid = device.uuid or ""
        kind = "mig" if uuid.startswith("MIG-") else "gpu"
        device = replace(device, index=None, kind=kind, label=uuid[:12], share_room_bytes=None)
        if lost:
            device = replace(device, state=UNHEALTHY, reason=_UNLISTED, share_room_bytes=0)
        found.append(device)
    return found


def drains(host: str, claims: Iterable[Claim], devices: Sequence[Device]) -> list[DrainStatus]:
    """The drains among a host's claims, oldest first."""
    return [
        DrainStatus(
            host=host,
            devices=_drained_labels(drain, devices),
            user=drain.user,
            reason=drain.reason,
            since=drain.since,
            fault=drain.hardware.fault,
            until=drain.ends_by,
        )
        for drain in sorted((c for c in claims if c.is_drain), key=lambda c: (c.since, c.id))
    ]


def bookings(
    host: str,
    entries: Iterable[Claim],
    devices: Sequence[Device],
    holders: Sequence[Claim],
    now: float,
) -> list[BookingStatus]:
    """The bookings of a host's calendar that have not ended."""
    return [
        BookingStatus(
            id=booking.id,
            user=booking.user,
            host=host,
            devices=_booked_labels(booking, devices),
            begins_at=booking.begins_at,
            until=booking.ends_by,
            blocked_by=[
                BlockerStatus(lease.id, lease.user, lease.name or None, lease.ends_by)
                for lease in blockers(booking, devices, holders, now)
            ],
            name=(booking.reason if booking.is_drain else booking.name) or None,
            kind=booking.kind,
        )
        for booking in entries
        if booking.begins_at is not None and is_live(booking, now)
    ]


def _booked_labels(booking: Claim, devices: Sequence[Device]) -> list[str]:
    """A booking's request has its devices' labels, for a reader who has no readings of the host."""
    return [d.label for d in devices if is_on(booking, d)] or list(booking.request.devices or ())


def _drained_labels(drain: Claim, devices: Sequence[Device]) -> list[str] | None:
    if (names := drain.request.devices) is None:
        return None
    return [device.label for device in devices if is_drained_by(device, drain)] or list(names)


def _describe_stranger(stranger: "Stranger", leases: Sequence[Claim]) -> StrangerStatus:
    home = next((claim for claim in leases if claim.id == stranger.strayed_from), None)
    return StrangerStatus(
        pid=stranger.pid,
        user=stranger.user,
        program=stranger.program,
        memory_used_bytes=stranger.memory,
        started_at=stranger.started_at,
        strayed_from=stranger.strayed_from,
        strayed_from_name=(home.name or None) if home else None,
    )


def waiter(claim: Claim, reason: str | None, start_by: float | None) -> WaiterStatus:
    request = claim.request
    reason = reason and with_advice(reason, claim, claim.wait.gone_by, time.time())
    return WaiterStatus(
        id=claim.id,
        user=claim.user,
        host=claim.host,
        since=claim.since,
        reason=reason,
        name=claim.name or None,
        wants=request.wants(),
        priority=request.priority,
        count=claim.wait.count,
        job=claim.job,
        start_by=None if start_by is None else max(start_by, time.time()),
        preemptible=request.preemptible,
        sweep=claim.sweep,
    )


def lease(
    claim: Claim,
    device: Device,
    stale: str | None = None,
    observation: "LeaseObservation | None" = None,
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
        pid=claim.processes.pid,
        started_at=claim.started_at,
        stale=stale or ("idle" if observation and observation.idle else None),
        kind=claim.kind,
        until=claim.until,
        parent=claim.parent,
        sweep=claim.sweep,
        share_bytes=share,
        memory_used_bytes=used,
        over_share=share is not None and (used or 0) > share,
        note=claim.reason,
        last_active_at=observation.last_active if observation else None,
        idle_seconds=observation.idle_seconds if observation else None,
        job=claim.job,
        ends_by=claim.ends_by,
        preemptible=claim.request.preemptible,
    )
