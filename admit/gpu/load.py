"""The question by which a job's use of its cards is measured. This module runs in helpers only."""

import time

import pynvml

from admit.gpu.nvml import Reading, ask_gently, read_gpu
from admit.gpu.telemetry import number_in


def read_load(index: int, slots: list[int] | None, since: float) -> Reading:
    """One GPU's `devices`, its `samples` of utilisation, and this helper's `cpu_seconds` so far.

    The samples are from the driver's own buffer, which reaches back some seconds. Each is when it
    ended and a ratio. Their times and `since` are on the monotonic clock.
    """
    devices, samples = read_gpu(index, slots), []
    handle = ask_gently("nvmlDeviceGetHandleByIndex", index)
    if handle and not devices[0].get("mig_mode"):
        wall_ahead = time.time() - time.monotonic()
        question = handle, pynvml.NVML_GPU_UTILIZATION_SAMPLES, int((since + wall_ahead) * 1e6)
        value_type, found = ask_gently("nvmlDeviceGetSamples", *question) or (0, ())
        for sample in found:
            percent = number_in(sample.sampleValue, value_type)
            if percent is not None and 0 <= percent <= 100:
                samples.append((sample.timeStamp / 1e6 - wall_ahead, percent / 100))
    return {"devices": devices, "samples": sorted(samples), "cpu_seconds": time.process_time()}
