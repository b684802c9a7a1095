"""Taking the devices that a plan has granted: claim on the host, lease in Redis, live check."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from admit.claims.attribution import attribute
from admit.claims.claim_file import ClaimFile
from admit.errors import StoreDown, StoreError
from admit.machine.machine import Machine
from admit.machine.other_folders import goes_on_in_an_outage
from admit.machine.reconcile import Reconciled
from admit.model.claim import SHARED_TOKEN, Claim, Wait
from admit.model.device import Device
from admit.planner import usage
from admit.planner.calendar import Booked
from admit.planner.holdings import Holdings
from admit.planner.plan import may_keep

CUT_SHORT = "its time limit ends before the next booking"
GOING_ON_LOCALLY = "going on by this host's claims until it is back"


def take(
    machine: Machine,
    waiter: Claim,
    uuids: tuple[str, ...],
    reconciled: Reconciled,
    on_refusal: Callable[[str], None],
) -> ClaimFile | None:
    """Claim, lease and check these devices. Returns the locked claim, or None on a conflict.

    On None or an error it leaves nothing behind. `on_refusal` gets the UUID of a device that Redis
    would not lease.
    """
    by_uuid = {device.uuid: device for device in machine.probe.devices}
    devices = [by_uuid[uuid] for uuid in uuids]
    claim = _with_devices(waiter, devices)
    booked = Booked(reconciled.booked, Holdings(devices, reconciled.holders))
    if booked and (shorter := booked.cut_short(claim, uuids, time.time())):
        claim = replace(claim, request=shorter, reason=CUT_SHORT)
    if (ahead := reconciled.redis_ahead) is not None:
        claim = replace(claim, since_in_redis=round(claim.since + ahead, 3))
    file = machine.folder.post(claim)
    leased = kept = False
    try:
        scan = machine.folder.scan()
        elsewhere = [c for c in reconciled.holders if c.folder != claim.folder]
        holders = [*scan.held, *(c for c in elsewhere if c.id not in scan.holders)]
        if scan.booked != list(reconciled.booked):
            return None  # a booker who has just come may have missed this claim, so plan again
        if not _still_right(claim, list(by_uuid.values()), holders):
            return None
        started_at = time.time()
        if machine.has_redis and not reconciled.outage:
            leased = True  # set first: Redis may grant it though its reply is lost
            started = replace(claim, started_at=started_at)
            if not _lease(machine, started, devices, on_refusal, reconciled):
                return None
        if claim.request.ids == "auto":
            machine.probe.check_cards_before(max(device.index for device in devices))
        live = machine.probe.read(skip=by_uuid.keys() - uuids)
        # A MIG instance of another size can get the UUID of the one before it.
        unchanged = {(d.uuid, d.name) for d in devices} <= {(d.uuid, d.name) for d in live}
        if not unchanged or not _still_right(claim, live, holders):
            return None
        if any(booked.bars(claim, uuid, time.time()) for uuid in uuids):
            return None  # a slow Redis or driver has used up the time before a booking
        with contextlib.suppress(OSError):  # on a full disk, the lock alone holds the devices
            file.amend(started_at=started_at)
        kept = True
        return file
    finally:
        if not kept:
            if leased:
                with contextlib.suppress(StoreError):
                    machine.leases.withdraw(claim)
            file.withdraw()
            machine.folder.ring_front()


def _with_devices(waiter: Claim, devices: Sequence[Device]) -> Claim:
    """The waiter's claim as the claim of a holder of these devices."""
    share = waiter.request.share
    return replace(
        waiter,
        wait=Wait(),
        reason=None,
        devices=tuple(device.uuid for device in devices),
        weight=sum(usage.weight(waiter, device) for device in devices),
        share_bytes=tuple(usage.declared_bytes(waiter, d) for d in devices) if share else (),
        token=waiter.token or (SHARED_TOKEN if share else waiter.id),
    )


def _still_right(claim: Claim, devices: list[Device], holders: list[Claim]) -> bool:
    """Whether the claim may keep its devices, given these readings and these other holders."""
    devices = [device for device in devices if device.uuid in claim.devices]
    is_beside_others = claim.share_bytes or claim.parent
    return may_keep(claim, attribute(devices, holders) if is_beside_others else devices, holders)


def _lease(
    machine: Machine,
    claim: Claim,
    devices: Sequence[Device],
    on_refusal: Callable[[str], None],
    reconciled: Reconciled,
) -> bool:
    """Take the leases in Redis. In an outage it returns True if the request may go on."""
    capacities = [device.capacity or 0 for device in devices]
    rules = reconciled.rules if reconciled.is_presumed else None
    try:
        return machine.leases.commit(
            claim, capacities, on_refusal, rules, reconciled.calendar_stamp
        )
    except StoreDown as outage:
        if not goes_on_in_an_outage(machine, claim.devices):
            raise
        machine.note_outage(outage, GOING_ON_LOCALLY)
        return True
