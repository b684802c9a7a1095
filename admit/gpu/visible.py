"""`CUDA_VISIBLE_DEVICES`: reading an inherited one as CUDA does, and writing the job's."""

import os
import re
from collections.abc import Mapping, Sequence

from admit.model.device import MPS_SERVER, Device

VISIBLE = "CUDA_VISIBLE_DEVICES"
ORDER = "CUDA_DEVICE_ORDER"
_BY_BUS = "PCI_BUS_ID"


def visible_devices(value: str | None, devices: Sequence[Device]) -> list[Device]:
    """The devices that `value` allows, in its order.

    As in CUDA, the first entry fixes the form, the list ends at the first bad entry, and a
    repeated entry leaves nothing. The index of a GPU in MIG mode allows all of its instances.
    """
    if value is None:
        return list(devices)
    entries = [entry.strip() for entry in value.split(",")]
    by_uuid = _is_uuid(entries[0])
    allowed: list[Device] = []
    seen: set[object] = set()
    for entry in entries:
        identity, named = _by_uuid(entry, devices) if by_uuid else _by_index(entry, devices)
        if not named:
            break
        if identity in seen:
            return []
        seen.add(identity)
        allowed += [device for device in named if device not in allowed]
    return allowed


def indices_are_ambiguous(environment: Mapping[str, str], devices: Sequence[Device]) -> bool:
    """Whether inherited indices may mean other cards to CUDA, which puts the fastest first."""
    value = environment.get(VISIBLE, "").strip()
    models = {device.name.partition(" MIG ")[0] for device in devices if device.name}
    return value[:1].isdigit() and environment.get(ORDER) != _BY_BUS and len(models) > 1


def cuda_variables(
    granted: Sequence[Device], devices: Sequence[Device], form: str, inherited: Mapping[str, str]
) -> dict[str, str]:
    """The variables that give CUDA the `granted` devices.

    They are indices where those are sure to mean these cards, because some programs fail on UUIDs.
    """
    if not all(_is_uuid(device.uuid) for device in granted):
        form = "index"  # a Jetson's UUID has no prefix, and CUDA would not take it
    elif form == "auto":
        form = "index" if _indices_are_safe(devices, inherited) else "uuid"
    if form == "index" and not any(device.mig_mode for device in granted):
        return {VISIBLE: ",".join(str(device.index) for device in granted), ORDER: _BY_BUS}
    return {VISIBLE: ",".join(cuda_uuid(device, inherited) for device in granted)}


def cuda_uuid(device: Device, inherited: Mapping[str, str]) -> str:
    """The device's UUID or, if only another of its compute instances is allowed, that one's."""
    allowed = inherited.get(VISIBLE, "")
    return next((uuid for uuid in (device.uuid, *device.aliases) if uuid in allowed), device.uuid)


def cuda_may_skip_a_card(devices: Sequence[Device]) -> bool:
    """Whether a card is broken or in MIG mode. CUDA's indices may then differ from NVML's."""
    return any(device.fault or device.mig_mode for device in devices)


def _indices_are_safe(devices: Sequence[Device], inherited: Mapping[str, str]) -> bool:
    buses = [(device.pci_bus_id or "").lower() for device in devices]
    # An MPS daemon may renumber the devices for its clients.
    mps = "CUDA_MPS_PIPE_DIRECTORY" in inherited or os.path.exists("/tmp/nvidia-mps/control")
    processes = (process for device in devices for process in device.processes or ())
    mps |= any("M" in process.lists or process.name == MPS_SERVER for process in processes)
    return (
        not cuda_may_skip_a_card(devices)
        and all(buses)
        and buses == sorted(buses)
        and not mps
        and not _is_uuid(inherited.get(VISIBLE, "").strip())
    )


def _is_uuid(entry: str) -> bool:
    return entry.startswith(("GPU-", "MIG-"))


def _by_index(entry: str, devices: Sequence[Device]) -> tuple[object, list[Device]]:
    digits = re.match(r"\+?[0-9]{1,9}", entry)
    index = int(digits[0]) if digits else -1
    return index, [device for device in devices if device.index == index]


def _by_uuid(entry: str, devices: Sequence[Device]) -> tuple[object, list[Device]]:
    if not _is_uuid(entry):
        return None, []
    if old_form := re.fullmatch(r"MIG-(GPU-[^/]+)/([0-9]{1,9})/[0-9]+", entry):
        instance = old_form[1], int(old_form[2])
        return entry, [d for d in devices if (d.parent, d.gpu_instance) == instance]
    matches: dict[str, list[Device]] = {}
    for device in devices:
        for uuid in (device.uuid, *device.aliases, device.parent or ""):
            if uuid.lower().startswith(entry.lower()):
                matches.setdefault(uuid, []).append(device)
    return next(iter(matches.items())) if len(matches) == 1 else (None, [])
