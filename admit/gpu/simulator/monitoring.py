"""The NVML functions that only the exporter needs: sensors, sample buffers, GPM and XID events."""

import ctypes
import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import pynvml

from admit.gpu.simulator import calls
from admit.gpu.simulator.calls import answers, require
from admit.gpu.simulator.contexts import BUFFER_SECONDS, Context, recent_contexts_on
from admit.gpu.simulator.machine import MIG_SLOTS
from admit.gpu.simulator.machine import SimulatedDevice as Device
from admit.gpu.simulator.machine import SimulatedMachine as Machine

_SAMPLES_PER_SECOND = 6
_IDLE_WATTS, _MOST_WATTS = 70, 700
# By id, each GPM metric at full load: percentages, then PCIe in MiB/s.
_GPM_AT_FULL_LOAD = {1: 100, 2: 90, 3: 45, 5: 60, 10: 50, 20: 400, 21: 2000}

# The machine is built anew when its file changes, so what the driver remembers is kept here.
_sample_numbers = itertools.count(1)
_gpm_samples: dict[int | None, tuple[Device, float] | None] = {}
_xids_raised: dict[int, list[int]] = {}


def _load(machine: Machine, gpu: Device) -> float:
    return _load_in(int(time.monotonic() * _SAMPLES_PER_SECOND), machine, gpu)


@functools.lru_cache(maxsize=1)
def _load_in(period: int, machine: Machine, gpu: Device) -> float:
    """A card's load in one sampling period. It is cached, so all its sensors agree."""
    if not gpu.instances:
        return calls.utilization_of(machine, gpu)
    return sum(calls.utilization_of(machine, part) for part in gpu.instances.values()) / MIG_SLOTS


def _sensor(name: str, read: Callable[..., float]) -> None:
    """A call whose last argument gets one number, made from the GPU's table and the others."""

    def call(machine: Machine, gpu: Device, *arguments: Any) -> None:
        require(not gpu.parent)
        given = (getattr(argument, "value", argument) for argument in arguments[:-1])
        arguments[-1].value = round(read(machine, gpu, *given))

    calls.CALLS[f"nvmlDeviceGet{name}"] = call


def _temperature(machine: Machine, gpu: Device, sensor: int = 0) -> float:
    return float(gpu.table.get("temperature", 32 + 40 * _load(machine, gpu)))


def _milliwatts(machine: Machine, gpu: Device) -> float:
    return 1000 * (_IDLE_WATTS + (_MOST_WATTS - _IDLE_WATTS) * 0.9 * _load(machine, gpu))


def _millijoules(machine: Machine, gpu: Device) -> float:
    return 1000 * float(gpu.table.get("energy", 3 * _IDLE_WATTS * time.monotonic()))


def _fan(machine: Machine, gpu: Device) -> float:
    require("fan" in gpu.table)
    return 100 * float(gpu.table["fan"])


def _megahertz(machine: Machine, gpu: Device, clock: int) -> float:
    if clock == pynvml.NVML_CLOCK_MEM:
        return 2619
    return 1980 if _load(machine, gpu) else 345


def _ecc_errors(machine: Machine, gpu: Device, kind: int, period: int) -> float:
    return float(gpu.table.get("ecc_uncorrected" if kind else "ecc_corrected", 0))


def _throttles(machine: Machine, gpu: Device) -> float:
    return float(sum(set(gpu.table.get("throttled", ()))))


_sensor("Temperature", _temperature)
_sensor("PowerUsage", _milliwatts)
_sensor("EnforcedPowerLimit", lambda machine, gpu: 1000 * _MOST_WATTS)
_sensor("TotalEnergyConsumption", _millijoules)
_sensor("FanSpeed", _fan)
_sensor("ClockInfo", _megahertz)
_sensor("PerformanceState", lambda machine, gpu: 0)
_sensor("CurrentClocksEventReasons", _throttles)
_sensor("CurrentClocksThrottleReasons", _throttles)
_sensor("TotalEccErrors", _ecc_errors)
_sensor("PcieThroughput", lambda m, gpu, way: 1024 * _GPM_AT_FULL_LOAD[20 + way] * _load(m, gpu))
_sensor("PcieReplayCounter", lambda machine, gpu: gpu.table.get("pcie_replays", 0))
_sensor("CurrPcieLinkGeneration", lambda machine, gpu: 5)
_sensor("CurrPcieLinkWidth", lambda machine, gpu: 16)
_sensor("MinorNumber", lambda machine, gpu: gpu.index)
_sensor("Index", lambda machine, gpu: gpu.index)


@answers("nvmlDeviceGetTemperatureV")
def _versioned_temperature(machine: Machine, gpu: Device, out: Any) -> None:
    require(not gpu.parent)
    out.temperature = round(_temperature(machine, gpu))


@answers("nvmlDeviceGetGridLicensableFeatures_v4")
def _licence(machine: Machine, gpu: Device, out: Any) -> None:
    out.isGridLicenseSupported = out.licensableFeaturesCount = "vgpu_licensed" in gpu.table
    feature = out.gridLicensableFeatures[0]
    feature.featureEnabled, feature.featureState = 1, gpu.table.get("vgpu_licensed", False)


def _mean_load(device: Device, contexts: Sequence[Context], start: float, end: float) -> float:
    load = sum(
        c.utilization * (min(stopped, end) - max(began, start))
        for c in contexts
        for began, stopped in c.spells
        if max(began, start) < min(stopped, end)
    )
    return min(load / (end - start), 1.0) or float(device.table.get("utilization", 0))


@answers("nvmlDeviceGetSamples")
def _samples(
    machine: Machine, gpu: Device, kind: Any, since: Any, value_type: Any, count: Any, out: Any
) -> None:
    require(not gpu.parent and not gpu.in_mig_mode)
    require(kind.value == pynvml.NVML_GPU_UTILIZATION_SAMPLES)
    value_type.value = pynvml.NVML_VALUE_TYPE_UNSIGNED_INT
    if out is None:
        count.value = round(BUFFER_SECONDS * _SAMPLES_PER_SECOND)
        return
    last = math.floor(time.time() * _SAMPLES_PER_SECOND)
    first = max(math.floor(since.value / 1e6 * _SAMPLES_PER_SECOND), last - count.value) + 1
    require(first <= last, pynvml.NVML_ERROR_NOT_FOUND)
    count.value = last - first + 1
    contexts = recent_contexts_on(machine.contexts, gpu.uuid)
    for sample, number in zip(out, range(first, last + 1), strict=False):
        start, end = (number - 1) / _SAMPLES_PER_SECOND, number / _SAMPLES_PER_SECOND
        sample.timeStamp = round(end * 1e6)
        sample.sampleValue.uiVal = calls.whole_percent(_mean_load(gpu, contexts, start, end))


@answers("nvmlGpmQueryDeviceSupport")
def _gpm_support(machine: Machine, gpu: Device, out: Any) -> None:
    out.isSupportedDevice = gpu.has_gpm


@answers("nvmlGpmSampleAlloc")
def _gpm_allocate(machine: Machine, out: Any) -> None:
    ctypes.c_void_p.from_buffer(out).value = number = next(_sample_numbers)
    _gpm_samples[number] = None


@answers("nvmlGpmSampleFree")
def _gpm_free(machine: Machine, sample: Any) -> None:
    del _gpm_samples[_number(sample)]


@answers("nvmlGpmSampleGet")
def _gpm_sample(machine: Machine, gpu: Device, sample: Any) -> None:
    require(gpu.has_gpm)
    _gpm_samples[_number(sample)] = gpu, time.time()


@answers("nvmlGpmMigSampleGet")
def _gpm_mig_sample(machine: Machine, gpu: Device, instance: int, sample: Any) -> None:
    require(gpu.has_gpm)
    parts = [part for part in gpu.instances.values() if part.gpu_instance == instance]
    require(parts, pynvml.NVML_ERROR_INVALID_ARGUMENT)
    _gpm_samples[_number(sample)] = parts[0], time.time()


@answers("nvmlGpmMetricsGet")
def _gpm_metrics(machine: Machine, query: Any) -> None:
    before, after = (_gpm_samples.get(_number(s)) for s in (query.sample1, query.sample2))
    if not before or not after or after[1] - before[1] <= 0.1:  # the least that nvml.h allows
        raise calls.Refusal(pynvml.NVML_ERROR_INVALID_ARGUMENT)
    device = after[0]
    contexts = recent_contexts_on(machine.contexts, device.uuid)
    load = _mean_load(device, contexts, before[1], after[1])
    for metric in query.metrics[: query.numMetrics]:
        known = metric.metricId in _GPM_AT_FULL_LOAD
        metric.nvmlReturn = pynvml.NVML_SUCCESS if known else pynvml.NVML_ERROR_NOT_SUPPORTED
        metric.value = load * _GPM_AT_FULL_LOAD.get(metric.metricId, 0)


@answers("nvmlEventSetCreate")
def _event_set(machine: Machine, out: Any) -> None:
    ctypes.c_void_p.from_buffer(out).value = 1


@answers("nvmlDeviceRegisterEvents")
def _register(machine: Machine, gpu: Device, kinds: Any, events: Any) -> None:
    require(not gpu.parent and kinds.value == pynvml.nvmlEventTypeXidCriticalError)
    _xids_raised.setdefault(gpu.index, list(gpu.table.get("xids", ())))  # there is no history


@answers("nvmlEventSetWait_v2")
def _next_event(machine: Machine, events: Any, out: Any, timeout: Any) -> None:
    for gpu in machine.gpus:
        if (raised := _xids_raised.get(gpu.index)) is None:
            continue
        listed = gpu.table.get("xids", [])
        while raised != listed[: len(raised)]:
            raised.pop()
        if len(raised) < len(listed):
            raised.append(listed[len(raised)])
            calls.write_handle(out.device, gpu)
            out.eventType, out.eventData = pynvml.nvmlEventTypeXidCriticalError, raised[-1]
            out.gpuInstanceId = out.computeInstanceId = 0xFFFFFFFF
            return
    time.sleep(timeout.value / 1000)
    raise calls.Refusal(pynvml.NVML_ERROR_TIMEOUT)


def _number(sample: Any) -> int | None:
    return ctypes.c_void_p.from_buffer(sample).value
