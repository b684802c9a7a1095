"""What a job, a trial or a lease has used. The field names are JSON keys, and None is unknown."""

from admit.util.data import Frozen


class Usage(Frozen):
    gpu_memory_peak_bytes: int | None = None
    """On any one of its devices."""
    gpu_utilization_ratio: float | None = None
    """The mean, over its time and its devices."""
    host_memory_peak_bytes: int | None = None
    cpu_seconds: float | None = None

    def __post_init__(self) -> None:
        """With this, one read from a record has all four keys in `vars`, and so in its JSON."""


UNKNOWN = Usage()
