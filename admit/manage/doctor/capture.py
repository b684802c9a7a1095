"""`admit doctor --capture`: this machine as a simulator file, for a bug report.

It leaves the real UUIDs out, so that a replay can't lease the real cards in their pool.
"""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import admit
from admit.errors import ConfigError
from admit.machine.machine import Machine
from admit.manage.doctor.cards import persistence_modes
from admit.manage.doctor.findings import OK, Findings
from admit.model import faults
from admit.model.device import Device
from admit.util.files import os_error_as
from admit.util.text import counted, printable
from admit.util.units import MIB

_HEADING = "# Captured by admit"
_Table = Mapping[str, object]
# `Device.links` scores NVLink from the first, and a shared NUMA node from the second.
_NVLINK, _SAME_NODE = 100, 2
_AS_GPU_KEYS: dict[str | None, _Table] = {
    faults.NEEDS_RESET.kind: {"needs_reset": True},
    faults.REMAP_FAILED.kind: {"remap_failed": True},
    faults.PROHIBITED.kind: {"compute_mode": "prohibited"},
    faults.NO_FABRIC.kind: {"fabric": "waiting"},
}
_AS_FAULT_KEYS: dict[str | None, _Table] = {
    faults.HUNG.kind: {"delay": "1h"},
    faults.FORBIDDEN.kind: {"error": 4},
    faults.OFF_THE_BUS.kind: {"error": 15},
    faults.NOT_FOUND.kind: {"error": 28},
    faults.UNKNOWN_ERROR.kind: {"error": 999},
}


def capture(machine: Machine, path: Path) -> Findings:
    machine.probe.read()
    machine.probe.read_links()
    cards = [list(card) for _, card in itertools.groupby(machine.probe.devices, lambda d: d.index)]
    text = "\n".join(_lines(machine, cards)) + "\n"
    with os_error_as(ConfigError, f"can't write {path}", "name another file"):
        if path.is_file():
            with path.open(encoding="utf-8", errors="replace") as earlier:
                if not _HEADING.startswith(earlier.read(len(_HEADING))):
                    raise ConfigError(f"{path} exists, and is no capture", "name another file")
        path.write_text(text, encoding="utf-8")
    yield OK, f"wrote {counted(len(cards), 'GPU')} to {path}; ADMIT_SIMULATE={path} replays it"


def _lines(machine: Machine, cards: Sequence[Sequence[Device]]) -> Iterator[str]:
    yield f"{_HEADING} {admit.__version__}. To replay it, set ADMIT_SIMULATE to this file."
    system_memory = next((card[0].system_memory for card in cards), None)
    driver, wsl = map(machine.helper.call, ("driver_version", "is_wsl"))
    yield from _keys({"driver": driver, "wsl": wsl or None, "system_memory": _size(system_memory)})
    persistence = dict(enumerate(persistence_modes(machine)))
    for card in cards:
        index = card[0].index
        keys = _instance_keys(card) if card[0].mig_mode else _whole_gpu_keys(card[0])
        keys = {**_card_keys(card[0]), **keys, "persistence": persistence.get(index)}
        yield from ("", "[[gpu]]", *_keys(keys))
        for device in card:
            for p in device.processes or ():
                process = {"pid": p.pid, "name": p.name, "lists": p.lists, "slot": device.slot}
                yield from ("[[gpu.process]]", *_keys(process | {"memory": _size(p.memory)}))
        for fault in _failing_calls(card[0]):
            yield from ("[[fault]]", *_keys({"gpu": index, **fault}))


def _card_keys(device: Device) -> _Table:
    model = (device.name or "unnamed GPU").removeprefix("simulated ").partition(" MIG ")[0]
    keys: dict[str, object] = {"model": model}
    if device.has_fault(faults.NEEDS_RESET, faults.NEEDS_REBOOT) and device.fault_code:
        keys["recovery_action"] = device.fault_code if device.fault_code <= 7 else 1  # a reset
    else:
        keys |= _AS_GPU_KEYS.get(device.fault_kind, {})
    if device.pci_bus_id is None and not device.fault and not device.gpu.startswith("GPU-"):
        keys["uuid"] = f"00000000-0000-0000-0000-{device.index:012}"  # a Jetson's has no prefix
    if links := list(enumerate(device.links)):
        # Each group is numbered by its first member.
        linked = [index for index, score in links if score >= _NVLINK]
        near = [index for index, score in links if score % _NVLINK >= _SAME_NODE]
        keys["nvlink"] = min(device.index, *linked) if linked else None
        keys["numa"] = min([device.index, *near])
    return keys


def _whole_gpu_keys(device: Device) -> _Table:
    keys = {
        "memory": _size(device.memory_total) or (None if device.fault else "0"),
        "reserved": _size(device.memory_reserved),
        "used": _size(_unexplained(device)),
        "utilization": f"{device.utilization:.0%}" if device.utilization else None,
    }
    return keys | ({"compute_mode": "exclusive"} if device.exclusive_process else {})


def _instance_keys(card: Sequence[Device]) -> _Table:
    """The simulator's keys for a card in MIG mode.

    The simulator knows no suffix like `+me`, and works an instance's size out from its profile.
    """
    profiles = {d.slot: re.sub(r"(?<=gb).*", "", d.profile or "") for d in card if d.parent}
    slots = range(max((slot or 0 for slot in profiles), default=-1) + 1)
    idle = (_unexplained(d) // int(d.profile[0]) for d in card if d.profile and d.memory_used)
    layout = [profiles.get(slot, "") for slot in slots]
    return {"mig": layout, "slice_used": _size(min(idle, default=None))}


def _failing_calls(device: Device) -> Iterator[_Table]:
    if device.has_fault(faults.UNREADABLE):
        yield {"call": "nvmlDeviceGetMemoryInfo", "error": device.fault_code}
    elif device.fault_kind in _AS_FAULT_KEYS:
        yield _AS_FAULT_KEYS[device.fault_kind]
    elif not device.fault and not device.mig_mode:
        readings = {
            "PciInfo": device.pci_bus_id,
            "UtilizationRates": device.utilization,
            "ComputeRunningProcesses": device.processes,
        }
        for call in (call for call, reading in readings.items() if reading is None):
            yield {"call": f"nvmlDeviceGet{call}", "error": 3}  # not supported


def _unexplained(device: Device) -> int:
    listed = sum(process.memory or 0 for process in device.processes or ())
    return max((device.memory_used or 0) - listed, 0)


def _size(size: int | None) -> str | None:
    return None if size is None else f"{round(size / MIB)}M"


def _keys(table: _Table) -> Iterator[str]:
    """A line of TOML for each value that is known. These few types are written as in JSON."""
    for key, value in table.items():
        if value is not None:
            plain = printable(value) if isinstance(value, str) else value
            yield f"{key} = {json.dumps(plain, ensure_ascii=False)}"
