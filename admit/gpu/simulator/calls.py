"""The NVML functions that admission needs, as a simulated machine answers them.

Each takes the machine and the C function's arguments, with devices in part of handles.
"""

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

import pynvml

from admit.gpu.simulator.contexts import contexts_on, recent_contexts_on
from admit.gpu.simulator.machine import MIG_SLOTS
from admit.gpu.simulator.machine import SimulatedDevice as Device
from admit.gpu.simulator.machine import SimulatedMachine as Machine

Call = Callable[..., None]
CALLS: dict[str, Call] = {}
_HANDLES_PER_GPU = MIG_SLOTS + 1
_UNKNOWN_MEMORY = 2**64 - 1


class Refusal(Exception):
    def __init__(self, code: int = pynvml.NVML_ERROR_NOT_SUPPORTED) -> None:
        self.code = code


def answers(*names: str) -> Callable[[Call], Call]:
    def register(call: Call) -> Call:
        CALLS.update(dict.fromkeys(names, call))
        return call

    return register


def require(condition: object, code: int = pynvml.NVML_ERROR_NOT_SUPPORTED) -> None:
    if not condition:
        raise Refusal(code)


def device_of(machine: Machine, handle: Any) -> Device:
    index, part = divmod((ctypes.c_void_p.from_buffer(handle).value or 0) - 1, _HANDLES_PER_GPU)
    require(0 <= index < len(machine.gpus), pynvml.NVML_ERROR_INVALID_ARGUMENT)
    gpu = machine.gpus[index]
    require(not part or part - 1 in gpu.instances, pynvml.NVML_ERROR_INVALID_ARGUMENT)
    return gpu.instances[part - 1] if part else gpu


def write_handle(out: Any, device: Device) -> None:
    number = 1 + device.index * _HANDLES_PER_GPU + (0 if device.slot is None else device.slot + 1)
    ctypes.c_void_p.from_buffer(out).value = number


def fixed_processes(device: Device) -> list[dict[str, Any]]:
    return [{"pid": 1, "lists": "C"} | process for process in device.table.get("process", [])]


def processes_on(machine: Machine, device: Device) -> list[dict[str, Any]]:
    live: dict[int, int] = {}  # a process is listed once, however many contexts it has
    for context in contexts_on(machine.contexts, device.uuid):
        if context.alive:
            live[context.pid] = live.get(context.pid, 0) + context.memory
    jobs = [{"pid": pid, "memory": memory, "lists": "C"} for pid, memory in live.items()]
    return fixed_processes(device) + jobs


def memory_in_use(machine: Machine, device: Device) -> int:
    """By its processes, and by those that ended too recently for the driver to have cleared it."""
    used = sum(process.get("memory", 0) for process in processes_on(machine, device))
    if linger := device.table.get("linger"):
        ended = (c for c in recent_contexts_on(machine.contexts, device.uuid) if not c.alive)
        used += sum(c.memory for c in ended if time.time() - max(c.worked_at, c.opened_at) < linger)
    return int(used)


def whole_percent(ratio: float) -> int:
    """As NVML gives utilisation, so that light work reads as none."""
    return int(ratio * 100 + 1e-6)


def utilization_of(machine: Machine, device: Device) -> float:
    load = sum(c.utilization for c in contexts_on(machine.contexts, device.uuid) if c.working)
    return min(load, 1.0) or float(device.table.get("utilization", 0))


@answers("nvmlInitWithFlags", "nvmlInit_v2", "nvmlShutdown")
def _nothing(machine: Machine, *arguments: Any) -> None:
    """There is no state to set up or tear down."""


@answers("nvmlSystemGetDriverVersion")
def _driver_version(machine: Machine, out: Any, size: Any) -> None:
    out.value = machine.driver_version.encode()[: size.value - 1]


@answers("nvmlDeviceGetCount_v2")
def _count(machine: Machine, out: Any) -> None:
    out.value = len(machine.gpus)


@answers("nvmlDeviceGetHandleByIndex_v2")
def _handle(machine: Machine, index: Any, out: Any) -> None:
    require(index.value < len(machine.gpus), pynvml.NVML_ERROR_INVALID_ARGUMENT)
    write_handle(out, machine.gpus[index.value])


@answers("nvmlDeviceGetUUID")
def _uuid(machine: Machine, device: Device, out: Any, size: Any) -> None:
    out.value = device.uuid.encode()[: size.value - 1]


@answers("nvmlDeviceGetName")
def _name(machine: Machine, device: Device, out: Any, size: Any) -> None:
    out.value = f"simulated {device.table['model']}".encode()[: size.value - 1]


@answers("nvmlDeviceGetPciInfo_v3")
def _pci(machine: Machine, device: Device, out: Any) -> None:
    require(not device.parent)
    out.bus = 0x18 + 2 * device.index
    out.busId = f"00000000:{out.bus:02X}:00.0".encode()


@answers("nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2")
def _memory(machine: Machine, device: Device, out: Any) -> None:
    require(not device.in_mig_mode, pynvml.NVML_ERROR_NO_PERMISSION)
    require(device.table["memory"])
    siblings = device.parent.instances.values() if device.parent else [device]
    sharers = [other for other in siblings if other.gpu_instance == device.gpu_instance]
    used = sum(memory_in_use(machine, other) for other in sharers)
    out.total, out.used = device.table["memory"], used + device.table.get("used", 0)
    out.free = max(out.total - out.used - device.table["reserved"], 0)
    if hasattr(out, "reserved"):
        out.reserved = device.table["reserved"]
    else:
        out.used += device.table["reserved"]


@answers("nvmlDeviceGetUtilizationRates")
def _utilization(machine: Machine, device: Device, out: Any) -> None:
    require(not device.parent and not device.in_mig_mode)
    out.gpu = whole_percent(utilization_of(machine, device))
    out.memory = out.gpu // 2


def _processes(letter: str, machine: Machine, device: Device, count: Any, out: Any) -> None:
    require(not device.in_mig_mode, pynvml.NVML_ERROR_NO_PERMISSION)
    present = processes_on(machine, device) if letter == "C" else fixed_processes(device)
    listed = [process for process in present if letter in process["lists"]]
    room, count.value = count.value, len(listed)
    require(len(listed) <= room, pynvml.NVML_ERROR_INSUFFICIENT_SIZE)
    for entry, process in zip(out or (), listed, strict=False):
        entry.pid, entry.usedGpuMemory = process["pid"], process.get("memory", _UNKNOWN_MEMORY)


CALLS |= {
    f"nvmlDeviceGet{kind}RunningProcesses_{version}": functools.partial(_processes, kind[0])
    for kind in ("Compute", "Graphics", "MPSCompute")
    for version in ("v2", "v3")
}


@answers("nvmlDeviceGetEncoderUtilization", "nvmlDeviceGetDecoderUtilization")
def _codec(machine: Machine, gpu: Device, out: Any, period: Any) -> None:
    require(not gpu.parent and not gpu.in_mig_mode)
    out.value, period.value = whole_percent(gpu.table.get("codec_utilization", 0)), 167000


@answers("nvmlDeviceGetGpuFabricInfo")
def _fabric(machine: Machine, gpu: Device, out: Any) -> None:
    out.state = gpu.table.get("fabric", 0)


@answers("nvmlDeviceGetPersistenceMode")
def _persistence(machine: Machine, gpu: Device, out: Any) -> None:
    out.value = gpu.table.get("persistence", True)


@answers("nvmlDeviceGetComputeMode")
def _compute_mode(machine: Machine, device: Device, out: Any) -> None:
    out.value = device.table.get("compute_mode", 0)


@answers("nvmlDeviceGetRemappedRows")
def _remapped_rows(machine: Machine, device: Device, *out: Any) -> None:
    require(not device.parent and not device.instances)
    out[1].value = device.table.get("remapped_rows", 0)
    out[2].value = device.table.get("remap_pending", False)
    out[3].value = device.table.get("remap_failed", False)


@answers("nvmlDeviceGetFieldValues")
def _fields(machine: Machine, device: Device, count: Any, fields: Any) -> None:
    memory_temperature, recovery_action, nvlink_kib = 82, 230, (138, 139)
    needs_reset = device.table.get("needs_reset", False)
    known = {
        memory_temperature: device.table.get("temperature", 34) + 6,
        recovery_action: device.table.get("recovery_action", int(needs_reset)),
    }
    if "nvlink" in device.table:
        known |= dict.fromkeys(nvlink_kib, int(time.monotonic() * 1e6))
    for field in fields:
        field.nvmlReturn = 0 if field.fieldId in known else pynvml.NVML_ERROR_NOT_SUPPORTED
        if field.fieldId in nvlink_kib:
            field.valueType = pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
            field.value.ullVal = known.get(field.fieldId, 0)
        else:
            field.valueType = pynvml.NVML_VALUE_TYPE_UNSIGNED_INT
            field.value.uiVal = known.get(field.fieldId, 0)


@answers("nvmlDeviceGetMigMode")
def _mig_mode(machine: Machine, device: Device, current: Any, pending: Any) -> None:
    require(not device.parent)
    current.value = pending.value = device.in_mig_mode


@answers("nvmlDeviceGetMaxMigDeviceCount")
def _mig_slots(machine: Machine, device: Device, out: Any) -> None:
    out.value = MIG_SLOTS * device.in_mig_mode


@answers("nvmlDeviceGetMigDeviceHandleByIndex")
def _mig_handle(machine: Machine, device: Device, slot: Any, out: Any) -> None:
    require(slot.value in device.instances, pynvml.NVML_ERROR_NOT_FOUND)
    write_handle(out, device.instances[slot.value])


@answers("nvmlDeviceGetGpuInstanceId")
def _gpu_instance(machine: Machine, device: Device, out: Any) -> None:
    require(device.parent)
    out.value = device.gpu_instance


@answers("nvmlDeviceGetComputeInstanceId")
def _compute_instance(machine: Machine, device: Device, out: Any) -> None:
    require(device.parent)
    out.value = device.compute_instance


@answers("nvmlDeviceGetP2PStatus")
def _nvlink(machine: Machine, one: Device, other: Device, capability: int, out: Any) -> None:
    linked = one.table.get("nvlink", -1) == other.table.get("nvlink", -2)
    out.value = pynvml.NVML_P2P_STATUS_OK if linked else pynvml.NVML_P2P_STATUS_NOT_SUPPORTED


@answers("nvmlDeviceGetTopologyCommonAncestor")
def _distance(machine: Machine, one: Device, other: Device, out: Any) -> None:
    near = one.table.get("numa", 0) == other.table.get("numa", 0)
    out.value = pynvml.NVML_TOPOLOGY_NODE if near else pynvml.NVML_TOPOLOGY_SYSTEM
