"""What a job, a trial or a lease has used. The field names are JSON keys, and None is unknown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    gpu_memory_peak_bytes: int | None = None
    gpu_utilization_ratio: float | None = None
    """The mean."""
    host_memory_peak_bytes: int | None = None
    cpu_seconds: float | None = None
