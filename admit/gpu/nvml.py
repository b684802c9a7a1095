"""Readings through `pynvml`. This module runs in helper processes only.

Readings are records of `Device`, built as plain dicts so that a helper starts fast.
"""

import ctypes
import os
from collections.abc import Container, Iterable, Iterator
from typing import Any

import pynvml

from admit.errors import DriverError
from admit.gpu.system import System
from admit.model import faults
from admit.model.faults import Fault

Handle = Any
Reading = dict[str, Any]

_RECOVERY_ACTION_FIELD = 230  # older bindings have no name for it
_NVLINK_SCORE = 100
_FABRIC_UNSUPPORTED, _FABRIC_READY = 0, 3
_DEVICE_FAULTS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: faults.OFF_THE_BUS,
    pynvml.NVML_ERROR_RESET_REQUIRED: faults.NEEDS_RESET,
    pynvml.NVML_ERROR_UNKNOWN: faults.UNKNOWN_ERROR,
    pynvml.NVML_ERROR_NO_PERMISSION: faults.FORBIDDEN,
    28: faults.NOT_FOUND,  # older bindings have no name for it
}
_NO_SUCH_READING = pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
# A driver answers so for a call or a structure that it predates, or that MIG rules out.
_WRONG_QUESTION = pynvml.NVML_ERROR_INVALID_ARGUMENT, 25
# By NVML's code for a failure of the whole driver: the cause, and the fix.
_DRIVER_ERRORS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "no NVIDIA driver found (libnvidia-ml.so.1)",
        "install it, start the container with --gpus, or use --fallback cpu",
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "the NVIDIA driver is not loaded",
        "ask an admin to load it, or use --fallback cpu",
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "NVIDIA driver/library version mismatch, as after an upgrade",
        "ask an admin to reboot",
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: (
        "no permission to use the NVIDIA driver",
        "ask an admin for access to /dev/nvidia*",
    ),
}


class DeviceFault(Exception):
    """One card is broken. The others may be fine."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class _FabricInfo(ctypes.Structure):
    """`nvmlGpuFabricInfo_t`. The bindings of 12.535 lay it out wrongly."""

    _fields_ = (
        ("cluster", ctypes.c_ubyte * 16),
        ("status", ctypes.c_uint),
        ("clique", ctypes.c_uint),
        ("state", ctypes.c_ubyte),
    )


system = System()


def load() -> None:
    """Put the simulator beneath the bindings, if the parent process asked for it."""
    global system
    if (simulation := os.environ.get("ADMIT_HELPER_SIMULATES")) and pynvml.nvmlLib is None:
        from admit.gpu.simulator.library import SimulatedLibrary

        pynvml.nvmlLib = library = SimulatedLibrary(simulation)
        system = library.system


def start() -> None:
    load()
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise driver_error(error) from None


def driver_error(error: Any) -> DriverError:
    if error.value in _DRIVER_ERRORS:
        return DriverError(*_DRIVER_ERRORS[error.value])
    return DriverError(
        f"the NVIDIA driver failed with NVML error {error.value}",
        "see whether nvidia-smi works, and in a container, recreate the container",
    )


def gpu_count() -> int:
    try:
        return int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError as error:
        raise driver_error(error) from None


def ask(function: str, *arguments: Any, absent: Container[int] = ()) -> Any:
    """One NVML call's answer, or None if this card, driver or binding has no such reading.

    `absent` has further codes that mean so for this call. Any other error raises DeviceFault,
    because a card that can't be read must not pass for an idle one.
    """
    if (call := getattr(pynvml, function, None)) is None:
        return None
    for _ in range(3):
        try:
            return call(*arguments)
        except pynvml.NVMLError as error:
            code = error.value
        except (pynvml.NVMLLibraryMismatchError, UnicodeDecodeError):
            return None
        if code in _NO_SUCH_READING or code in absent:
            return None
        if code != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:  # else a list grew while being read
            break
    raise DeviceFault(_DEVICE_FAULTS.get(code) or faults.unreadable(code))


def ask_gently(function: str, *arguments: Any) -> Any:
    """Like `ask`, but None on any error. It is for a call whose failure proves no fault."""
    try:
        return ask(function, *arguments)
    except DeviceFault:
        return None


def identify(index: int) -> list[str] | None:
    """The UUIDs of a GPU and of its MIG instances, in few calls. None if it may be broken."""
    try:
        handle, uuid = _find(index)
        if not _is_in_mig_mode(handle):
            return [uuid]
        instances = [ask("nvmlDeviceGetUUID", instance) for _, instance in mig_handles(handle)]
        return [uuid, *instances] if instances else None
    except DeviceFault:
        return None


def needs_recovery(index: int) -> bool:
    """Whether the driver asks for a reset or a reboot. It takes one call after `identify`."""
    try:
        return _recovery(_last_handle.get(index) or _find(index)[0]) is not None
    except DeviceFault:
        return True


def read_gpu(index: int, slots: list[int] | None = None) -> list[Reading]:
    """The GPU itself or, if it has any, its MIG instances: all, or those in `slots`."""
    gpu: Reading = {"index": index, "fault": None}
    try:
        handle, gpu["uuid"] = _find(index)
        gpu["name"] = ask("nvmlDeviceGetName", handle) or "unnamed GPU"
        gpu["pci_bus_id"] = getattr(ask_gently("nvmlDeviceGetPciInfo", handle), "busId", None)
        gpu["mig_mode"] = _is_in_mig_mode(handle)
        if fault := _fault(handle) or (None if gpu["mig_mode"] else _fabric_fault(handle)):
            gpu |= fault.as_fields()
        if gpu["mig_mode"]:
            return _read_instances(handle, gpu, slots) or [gpu | faults.NO_INSTANCE.as_fields()]
        if rates := ask_gently("nvmlDeviceGetUtilizationRates", handle):
            gpu["utilization"] = rates.gpu / 100
        return [gpu | _read_use(handle, gpu)]
    except DeviceFault as error:
        return [gpu | error.fault.as_fields()]


def read_work(uuids: list[str]) -> list[int | None]:
    """For each GPU, the percentage of its busiest engine, by calls quick enough to repeat often."""
    return [_work_of(_handle_of(uuid)) for uuid in uuids]


def read_persistence() -> list[bool | None]:
    """By index, whether the driver stays loaded with no client."""
    handles = (ask_gently("nvmlDeviceGetHandleByIndex", index) for index in range(gpu_count()))
    modes = (ask_gently("nvmlDeviceGetPersistenceMode", h) if h else None for h in handles)
    return [None if mode is None else bool(mode) for mode in modes]


def mig_handles(gpu: Handle, slots: Iterable[int] | None = None) -> Iterator[tuple[int, Handle]]:
    """Each MIG instance with its slot. Slots can have holes, so all are tried."""
    empty = pynvml.NVML_ERROR_NOT_FOUND, *_WRONG_QUESTION
    for slot in slots or range(ask("nvmlDeviceGetMaxMigDeviceCount", gpu) or 0):
        handle = ask("nvmlDeviceGetMigDeviceHandleByIndex", gpu, slot, absent=empty)
        if handle is not None:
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


_last_handle: dict[int, Handle] = {}


def _find(index: int) -> tuple[Handle, str]:
    if (handle := ask("nvmlDeviceGetHandleByIndex", index, absent=_WRONG_QUESTION)) is None:
        raise DeviceFault(faults.NOT_FOUND)
    if (uuid := ask("nvmlDeviceGetUUID", handle)) is None:
        raise DeviceFault(faults.NO_UUID)
    _last_handle[index] = handle
    return handle, uuid


_last_index: dict[str, int] = {}


def _handle_of(uuid: str) -> Handle | None:
    """The handle of the GPU with this UUID, found by trying each index.

    NVML's own search by UUID can fail when any other card is lost.
    """

    def indices() -> Iterator[int]:
        if uuid in _last_index:
            yield _last_index[uuid]
        yield from range(gpu_count())

    for index in indices():
        handle = ask_gently("nvmlDeviceGetHandleByIndex", index)
        if handle and ask_gently("nvmlDeviceGetUUID", handle) == uuid:
            _last_index[uuid] = index
            return handle
    return None


def _work_of(handle: Handle | None) -> int | None:
    if not handle or not (rates := ask_gently("nvmlDeviceGetUtilizationRates", handle)):
        return None
    if percent := max(rates.gpu, rates.memory):
        return int(percent)
    try:
        codecs = [ask(f"nvmlDeviceGet{c}Utilization", handle) for c in ("Encoder", "Decoder")]
    except DeviceFault:
        return None
    return max((int(rate[0]) for rate in codecs if rate), default=0)


def _is_in_mig_mode(handle: Handle) -> bool:
    return bool((ask("nvmlDeviceGetMigMode", handle) or [0])[0] == 1)


def _recovery(handle: Handle) -> Fault | None:
    for field in ask_gently("nvmlDeviceGetFieldValues", handle, [_RECOVERY_ACTION_FIELD]) or ():
        if field.nvmlReturn == pynvml.NVML_SUCCESS and (action := field.value.uiVal):
            return faults.needs_recovery(action)
    return None


def _fault(handle: Handle) -> Fault | None:
    if recovery := _recovery(handle):
        return recovery
    if (rows := ask_gently("nvmlDeviceGetRemappedRows", handle)) and rows[3]:
        return faults.REMAP_FAILED
    return None


def _fabric_fault(handle: Handle) -> Fault | None:
    """The fault of a card whose NVSwitch fabric is not up. No other reading shows that."""
    fabric = _FabricInfo()
    ask_gently("nvmlDeviceGetGpuFabricInfo", handle, ctypes.byref(fabric))
    ready = fabric.state == _FABRIC_READY and fabric.status in (0, *_NO_SUCH_READING)
    return None if ready or fabric.state == _FABRIC_UNSUPPORTED else faults.NO_FABRIC


def _read_instances(parent: Handle, gpu: Reading, wanted: list[int] | None) -> list[Reading]:
    slots = ask("nvmlDeviceGetMaxMigDeviceCount", parent) or 1
    instances: dict[object, Reading] = {}
    for slot, handle in mig_handles(parent, wanted or range(slots)):
        if (uuid := ask("nvmlDeviceGetUUID", handle)) is None:
            continue
        gpu_instance = ask("nvmlDeviceGetGpuInstanceId", handle)
        use = _read_use(handle, gpu)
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


def _read_use(handle: Handle, gpu: Reading) -> Reading:
    asking = ask_gently if gpu["mig_mode"] else ask  # not every driver answers for an instance
    mode = asking("nvmlDeviceGetComputeMode", handle)
    use: Reading = {
        "exclusive_process": mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        "processes": _read_processes(handle),
        "untraced_memory": system.is_wsl() or system.manages_memory_of(gpu["name"]),
    }
    if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        use |= faults.PROHIBITED.as_fields()
    memory = ask("nvmlDeviceGetMemoryInfo", handle, pynvml.nvmlMemory_v2, absent=_WRONG_QUESTION)
    memory = memory or ask("nvmlDeviceGetMemoryInfo", handle)
    if memory and memory.total:
        use["memory_total"], use["memory_used"] = memory.total, memory.used
        use["memory_reserved"] = getattr(memory, "reserved", None)
    elif not gpu["mig_mode"] and (unified := system.memory()):
        use["system_memory"], use["system_memory_used"] = unified
    return use


def _read_processes(handle: Handle) -> list[Reading] | None:
    processes: dict[int, Reading] = {}
    for letter, kind in (("C", "Compute"), ("G", "Graphics"), ("M", "MPSCompute")):
        absent = () if letter == "C" else _WRONG_QUESTION
        listed = ask(f"nvmlDeviceGet{kind}RunningProcesses_v3", handle, absent=absent)
        if listed is None:  # drivers before 510
            listed = ask(f"nvmlDeviceGet{kind}RunningProcesses_v2", handle, absent=absent)
        if listed is None and letter == "C":
            return None
        for entry in listed or ():
            process = processes.setdefault(entry.pid, {"pid": entry.pid, "lists": ""})
            process["lists"] += letter
            # Some 535 drivers garble every entry but the first.
            if entry.usedGpuMemory is not None and entry.usedGpuMemory < 1 << 50:
                process["memory"] = max(entry.usedGpuMemory, process.get("memory", 0))
    return [process | {"name": system.program_of(pid)} for pid, process in processes.items()]
