"""Taking devices out of service, and putting them back.

A drain is a claim with no deadline. It is kept in the claim folder, in the host's calendar and in
Redis; `reconcile` copies it from any to the others. `maintenance` has drains for set times.
"""

import contextlib
import time
from collections.abc import Sequence

from admit.errors import AdmitError, StoreDown
from admit.machine.calendar import drop_kept_drain, keep_across_reboots
from admit.machine.machine import Machine
from admit.machine.reconcile import reconcile
from admit.model.claim import DRAIN, EVERY_DEVICE, FOREVER, Claim, Hardware
from admit.model.device import Device
from admit.model.request import Request
from admit.planner.holdings import is_drained_by
from admit.planner.selection import find
from admit.util.clock import boot_id
from admit.util.ids import new_id
from admit.util.users import current_user


def new_drain(
    machine: Machine, host: str, device: str | None, reason: str | None, hardware: Hardware
) -> Claim:
    """A drain of one device, by index or UUID, or of the whole host. It is not stored yet."""
    now = time.time()
    return Claim(
        new_id(),
        kind=DRAIN,
        user=current_user(),
        host=host,
        since=now,
        started_at=now,
        until=FOREVER,
        request=Request(devices=None if device is None else (device,)),
        devices=(EVERY_DEVICE,),
        namespace=machine.namespace,
        reason=reason or None,
        hardware=hardware,
    )


def drain(
    machine: Machine,
    host: str,
    device: str | None,
    reason: str | None,
    fault: bool = False,
    *,
    gpus: tuple[str, ...] = (),
    energy: float | None = None,
) -> Claim:
    """Store a `new_drain`. The last three arguments are fields of `Hardware`."""
    hardware = Hardware(gpus, fault, energy, boot_id() if fault else None)
    claim = new_drain(machine, host, device, reason, hardware)
    if not is_here(machine, host, gpus):
        machine.registry.drain(claim)
        return claim
    machine.folder.post(claim).close()
    keep_across_reboots(machine, claim)
    if machine.has_redis:
        try:
            machine.registry.drain(claim)
            reconcile(machine, machine.folder.scan(), ())  # this notes it under the host's cards
        except StoreDown as outage:
            machine.note_outage(outage, "the drain holds on this host, and reaches Redis later")
    return claim


def undrain(machine: Machine, claim: Claim, reason: str | None = None) -> None:
    elsewhere = not is_here(machine, claim.host, claim.hardware.gpus)
    if elsewhere and claim.id not in machine.folder.scan().holders:
        machine.registry.undrain(claim, current_user(), reason)
        return
    machine.folder.cancel(claim.id)
    drop_kept_drain(machine, claim)
    try:
        if machine.has_redis:
            machine.registry.undrain(claim, current_user(), reason)
        machine.folder.remove_all_of(claim.id)
    except StoreDown as outage:  # the cancellation stays in the folder, for `reconcile`
        machine.note_outage(outage, "the drain is over on this host, and in Redis later")
    machine.folder.ring_front()


def is_here(machine: Machine, host: str, gpus: tuple[str, ...]) -> bool:
    """Whether a host with this name and these cards is this machine."""
    return host == machine.settings.host and (not gpus or not set(gpus).isdisjoint(machine.gpus()))


def drains_of(machine: Machine, host: str, gpus: tuple[str, ...]) -> list[Claim]:
    if not is_here(machine, host, gpus):
        from admit.store.host_drains import HostDrains

        return HostDrains(machine.connection, host).among(machine.registry.drains(host), gpus)
    holders = reconcile(machine, machine.folder.scan(), ()).holders
    return [claim for claim in holders if claim.is_drain and not claim.is_booking]


def stable_names(names: Sequence[str], devices: Sequence[Device], host: str) -> list[str]:
    """The typed devices as UUIDs, where those are known.

    A reboot that loses a card renumbers the rest, and a drain by index would move to another.
    """
    if not devices:
        return list(names)
    stable = []
    for name in names:
        for device in find([name], devices, host):
            whole_gpu = name.isdigit() or name.startswith("GPU-")
            uuid = (device.parent if whole_gpu else None) or device.uuid
            stable.append(uuid if uuid.startswith(("GPU-", "MIG-")) else str(device.index))
    return list(dict.fromkeys(stable))


def drains_named(
    found: Sequence[Claim], names: Sequence[str], devices: Sequence[Device], host: str
) -> list[Claim]:
    """The drains that `admit undrain --devices` should end."""
    named: list[Device] = []
    for name in names:
        with contextlib.suppress(AdmitError):  # the card may have been taken out since
            named += find([name], devices, host)
    return [
        claim
        for claim in found
        if claim.request.devices
        and (set(claim.request.devices) & set(names) or any(is_drained_by(d, claim) for d in named))
    ]
