"""Readings through `pynvml`. This module runs in helper processes only.

Readings are records of `admit.device.Device`, built as plain dicts so that a helper starts fast.
"""

import os
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from admit.errors import DriverError

Handle = Any
Reading = dict[str, Any]

_RECOVERY_ACTION_FIELD = 230  # older bindings have no name for it
_NVLINK_SCORE = 100
_DEVICE_FAULTS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "lost: it has fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: "needs a reset",
    pynvml.NVML_ERROR_UNKNOWN: "lost: the driver gives an unknown error",
    28: "lost: the driver can't find it",  # GPU_NOT_FOUND, which older bindings lack
}
_START_FAULTS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "no NVIDIA driver found (libnvidia-ml.so.1); install it, start the container with --gpus, "
        "or use --fallback cpu"
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "the NVIDIA driver is not loaded; ask an admin to load it, or use --fallback cpu"
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "NVIDIA driver/library version mismatch, as after an upgrade; ask an admin to reboot"
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: (
        "no permission to use the NVIDIA driver; ask an admin for access to /dev/nvidia*"
    ),
}


class DeviceFault(Exception):
    """One card is broken. The others may be fine."""


def start() -> None:
    """Initialise NVML, over the simulator if the parent process asked for it."""
    if simulation := os.environ.get("ADMIT_HELPER_SIMULATES"):
        from admit.gpu.simulator.library import SimulatedLibrary

        pynvml.nvmlLib = SimulatedLibrary(simulation)
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise driver_error(error) from None


def driver_error(error: Any) -> DriverError:
    return DriverError(
        _START_FAULTS.get(error.value)
        or f"the NVIDIA driver failed with NVML error {error.value}; see whether nvidia-smi works, "
        "and in a container, recreate the container"
    )


def gpu_count() -> int:
    try:
        return int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError as error:
        raise driver_error(error) from None


def ask(function: str, *arguments: Any) -> Any:
    """One NVML call's answer, or None if this card, driver or binding has none to give."""
    if (call := getattr(pynvml, function, None)) is None:
        return None
    for _ in range(3):
        try:
            return call(*arguments)
        except pynvml.NVMLError as error:
            if fault := _DEVICE_FAULTS.get(error.value):
                raise DeviceFault(fault) from None
            if error.value != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:  # a list grew while being read
                return None
        except (pynvml.NVMLLibraryMismatchError, UnicodeDecodeError):
            return None
    return None


def ask_gently(function: str, *arguments: Any) -> Any:
    """Like `ask`, for a call whose failure says nothing certain about the card."""
    try:
        return ask(function, *arguments)
    except DeviceFault:
        return None


def read_gpu(index: int) -> list[Reading]:
    """The GPU itself, or its MIG instances if it has any."""
    gpu: Reading = {"index": index}
    try:
        if (handle := ask("nvmlDeviceGetHandleByIndex", index)) is None:
            raise DeviceFault("not accessible to this user")
        gpu["uuid"] = ask("nvmlDeviceGetUUID", handle)
        if gpu["uuid"] is None:
            raise DeviceFault("it does not give its UUID")
        gpu["name"] = ask("nvmlDeviceGetName", handle) or "unnamed GPU"
        gpu["pci_bus_id"] = getattr(ask_gently("nvmlDeviceGetPciInfo", handle), "busId", None)
        gpu["mig_mode"] = (ask("nvmlDeviceGetMigMode", handle) or [0])[0] == 1
        gpu["fault"] = _fault(handle)
        if gpu["mig_mode"]:
            return _read_instances(handle, gpu) or [gpu | {"fault": "in MIG mode with no instance"}]
        if rates := ask_gently("nvmlDeviceGetUtilizationRates", handle):
            gpu["utilization"] = rates.gpu / 100
        return [gpu | _read_use(handle, gpu["fault"])]
    except DeviceFault as fault:
        return [gpu | {"fault": str(fault)}]


def read_utilization(indices: list[int]) -> list[int | None]:
    """In percent, by a call quick enough to make many times a second."""
    handles = [ask_gently("nvmlDeviceGetHandleByIndex", index) for index in indices]
    rates = [h and ask_gently("nvmlDeviceGetUtilizationRates", h) for h in handles]
    return [max(rate.gpu, rate.memory) if rate else None for rate in rates]


def mig_handles(gpu: Handle) -> Iterator[tuple[int, Handle]]:
    """Each MIG instance with its slot. Slots can have holes, so all are tried."""
    for slot in range(ask("nvmlDeviceGetMaxMigDeviceCount", gpu) or 0):
        if (handle := ask("nvmlDeviceGetMigDeviceHandleByIndex", gpu, slot)) is not None:
            yield slot, handle


def read_links(count: int) -> list[list[int]]:
    """How well each pair of GPUs is joined: by NVLink, else by how near they are on PCIe."""
    handles = [ask_gently("nvmlDeviceGetHandleByIndex", index) for index in range(count)]
    links = [[0] * count for _ in handles]
    for one in range(count):
        for other in range(one):
            pair = handles[one], handles[other]
            if pair[0] is None or pair[1] is None:
                continue
            nvlink = ask_gently("nvmlDeviceGetP2PStatus", *pair, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
            distance = ask_gently("nvmlDeviceGetTopologyCommonAncestor", *pair)
            score = 0 if distance is None else max(6 - distance // 10, 0)
            score += _NVLINK_SCORE * (nvlink == pynvml.NVML_P2P_STATUS_OK)
            links[one][other] = links[other][one] = score
    return links


def _fault(handle: Handle) -> str | None:
    for field in ask_gently("nvmlDeviceGetFieldValues", handle, [_RECOVERY_ACTION_FIELD]) or ():
        if field.nvmlReturn == pynvml.NVML_SUCCESS and field.value.uiVal:
            return f"needs a reset (recovery action {field.value.uiVal})"
    if (rows := ask_gently("nvmlDeviceGetRemappedRows", handle)) and rows[3]:
        return "a memory row could not be remapped"
    return None


def _read_instances(parent: Handle, gpu: Reading) -> list[Reading]:
    slots = ask("nvmlDeviceGetMaxMigDeviceCount", parent) or 1
    instances: dict[object, Reading] = {}
    for slot, handle in mig_handles(parent):
        if (uuid := ask("nvmlDeviceGetUUID", handle)) is None:
            continue
        gpu_instance = ask("nvmlDeviceGetGpuInstanceId", handle)
        use = _read_use(handle, gpu["fault"])
        # Compute instances of one GPU instance share its memory, so they are one device.
        if first := instances.get(gpu_instance):
            first["aliases"].append(uuid)
            if use["processes"]:
                first["processes"] = (first["processes"] or []) + use["processes"]
            continue
        name = ask("nvmlDeviceGetName", handle) or gpu["name"]
        profile = name.partition(" MIG ")[2].lower()
        if profile[1:3] == "c.":
            profile = profile[3:]
        instances[uuid if gpu_instance is None else gpu_instance] = {
            **gpu,
            **use,
            "uuid": uuid,
            "name": name,
            "slot": slot,
            "parent": gpu["uuid"],
            "profile": profile or None,
            "gpu_instance": gpu_instance,
            "compute_instance": ask("nvmlDeviceGetComputeInstanceId", handle),
            "aliases": [],
            "fraction": min((int(profile[0]) if profile[:1].isdigit() else 1) / slots, 1.0),
        }
    return list(instances.values())


def _read_use(handle: Handle, fault: str | None) -> Reading:
    mode = ask_gently("nvmlDeviceGetComputeMode", handle)
    if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        fault = "its compute mode is prohibited"
    use: Reading = {
        "fault": fault,
        "exclusive_process": mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        "processes": _read_processes(handle),
    }
    memory = ask("nvmlDeviceGetMemoryInfo", handle, pynvml.nvmlMemory_v2)
    memory = memory or ask("nvmlDeviceGetMemoryInfo", handle)
    if memory and memory.total:  # a total of zero means unified memory
        use["memory_total"], use["memory_used"] = memory.total, memory.used
        use["memory_reserved"] = getattr(memory, "reserved", None)
    return use


def _read_processes(handle: Handle) -> list[Reading] | None:
    processes: dict[int, Reading] = {}
    for letter, kind in (("C", "Compute"), ("G", "Graphics"), ("M", "MPSCompute")):
        asking: Callable[..., Any] = ask if letter == "C" else ask_gently
        listed = asking(f"nvmlDeviceGet{kind}RunningProcesses_v3", handle)
        if listed is None:  # drivers before 510
            listed = asking(f"nvmlDeviceGet{kind}RunningProcesses_v2", handle)
        if listed is None and letter == "C":
            return None
        for entry in listed or ():
            process = processes.setdefault(entry.pid, {"pid": entry.pid, "lists": ""})
            process["lists"] += letter
            # Some 535 drivers garble every entry but the first.
            if entry.usedGpuMemory is not None and entry.usedGpuMemory < 1 << 50:
                process["memory"] = max(entry.usedGpuMemory, process.get("memory", 0))
    return list(processes.values())
