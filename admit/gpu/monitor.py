"""The exporter's questions, whose answers need state between them: XID events and activity.

This module runs in the exporter's helper only.
"""

import ctypes
import math
from typing import Any

import pynvml

from admit.gpu.nvml import Handle, Reading, ask_gently, read_gpu
from admit.gpu.telemetry import Values, number_in, read_telemetry
from admit.model import faults

# By name: the GPM metric, and the factor to base units.
_ACTIVITY = {
    "activity_ratio:engine": (1, 0.01),
    "activity_ratio:sm": (2, 0.01),
    "activity_ratio:occupancy": (3, 0.01),
    "activity_ratio:tensor": (5, 0.01),
    "activity_ratio:dram": (10, 0.01),
}
_WHOLE_GPU_ACTIVITY = _ACTIVITY | {
    "pcie_throughput_bytes_per_second:transmit": (20, 1 << 20),
    "pcie_throughput_bytes_per_second:receive": (21, 1 << 20),
}
# A card can raise one XID without end.
_MOST_EVENTS_AT_ONCE = 1000


class Monitor:
    """What the exporter's helper keeps between questions: its event set, and GPM samples.

    GPM is NVML's interface to the activity counters of Hopper and later cards.
    """

    def __init__(self) -> None:
        self._events: Any = None
        self._watched: dict[int | None, str] = {}
        """The UUID of each GPU whose events are asked for, by its handle's address."""
        self._samples: dict[int, dict[tuple[str, int | None], Any]] = {}
        """For each GPU, the last GPM sample of it or of each of its GPU instances."""

    def inspect(self, index: int, since: float) -> Reading:
        """One GPU: its `devices`, the `values` of each by UUID, and its utilisation `samples`."""
        devices = read_gpu(index)
        first = devices[0]
        gpu = ask_gently("nvmlDeviceGetHandleByIndex", index)
        if not gpu or not first.get("uuid") or faults.in_reading(first) in faults.LOST:
            return {"devices": devices}
        uuid = first.get("parent") or first["uuid"]
        self._watch(gpu, uuid)
        values = self._read_activity(gpu, index, devices)
        values[uuid] = read_telemetry(gpu, values.get(uuid, {}))
        samples = [] if first.get("mig_mode") else _utilization_samples(gpu, since)
        return {"devices": devices, "values": values, "samples": samples}

    def xids(self) -> list[tuple[str, int]]:
        """The GPU's UUID and the XID, for each event since the last call."""
        found = []
        for _ in range(_MOST_EVENTS_AT_ONCE if self._watched else 0):
            if (event := ask_gently("nvmlEventSetWait", self._events, 0)) is None:
                break
            if (uuid := self._watched.get(_address(event.device))) is not None:
                found.append((uuid, event.eventData))
        return found

    def _watch(self, gpu: Handle, uuid: str) -> None:
        if self._watched.get(_address(gpu)) == uuid:
            return
        self._events = self._events or ask_gently("nvmlEventSetCreate")
        if self._events:
            try:
                pynvml.nvmlDeviceRegisterEvents(
                    gpu, pynvml.nvmlEventTypeXidCriticalError, self._events
                )
            except pynvml.NVMLError:
                return
            self._watched[_address(gpu)] = uuid

    def _read_activity(self, gpu: Handle, index: int, devices: list[Reading]) -> dict[str, Values]:
        """The means since the last call, where the card has GPM: Hopper and later."""
        before = self._samples.pop(index, {})
        after = self._samples[index] = {}
        found = {}
        support = ask_gently("nvmlGpmQueryDeviceSupport", gpu)
        for device in devices if support and support.isSupportedDevice else ():
            instance = device.get("gpu_instance")
            if device.get("mig_mode") and instance is None:
                continue
            key = device["uuid"], instance
            if sample := _take_sample(gpu, instance):
                after[key] = sample
                if key in before:
                    wanted = _WHOLE_GPU_ACTIVITY if instance is None else _ACTIVITY
                    found[device["uuid"]] = _means(before[key], sample, wanted)
        for sample in before.values():
            ask_gently("nvmlGpmSampleFree", sample)
        return found


def _take_sample(gpu: Handle, instance: int | None) -> Any:
    if not (sample := ask_gently("nvmlGpmSampleAlloc")):
        return None
    if instance is None:
        taken = ask_gently("nvmlGpmSampleGet", gpu, sample)
    else:
        taken = ask_gently("nvmlGpmMigSampleGet", gpu, instance, sample)
    if not taken:
        ask_gently("nvmlGpmSampleFree", sample)
    return taken


def _means(before: Any, after: Any, wanted: dict[str, tuple[int, float]]) -> Values:
    query = pynvml.c_nvmlGpmMetricsGet_t()
    query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(wanted)
    query.sample1, query.sample2 = before, after
    metrics = query.metrics[: len(wanted)]
    for metric, (number, _) in zip(metrics, wanted.values(), strict=True):
        metric.metricId = number
    if not ask_gently("nvmlGpmMetricsGet", query):
        return {}
    return {
        name: round(metric.value * factor, 6)
        for metric, (name, (_, factor)) in zip(metrics, wanted.items(), strict=True)
        if metric.nvmlReturn == pynvml.NVML_SUCCESS and math.isfinite(metric.value)
    }


def _utilization_samples(gpu: Handle, since: float) -> list[tuple[float, bool]]:
    """From the driver's own buffer: when each sample ended, and whether a kernel ran in it."""
    kind = pynvml.NVML_GPU_UTILIZATION_SAMPLES
    value_type, samples = ask_gently("nvmlDeviceGetSamples", gpu, kind, int(since * 1e6)) or (0, ())
    return sorted((s.timeStamp / 1e6, number_in(s.sampleValue, value_type) != 0) for s in samples)


def _address(handle: Handle) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
