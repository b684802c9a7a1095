"""One reading of a whole GPU or a MIG instance. What NVML could not tell is None, never zero."""

from dataclasses import dataclass, replace

from admit.records import observed

UNIDENTIFIED = "unidentified-"
"""The start of a stand-in UUID, for a card too broken to give its own."""
HUNG = "not answering: the driver hangs or crashes on it"


@dataclass(frozen=True)
class Process:
    pid: int
    memory: int | None = None
    lists: str = "C"
    """Which of NVML's lists have it: Compute, Graphics, MPS."""
    claim: str | None = observed(None)
    """The id of the claim whose job it belongs to."""


@dataclass(frozen=True)
class Device:
    uuid: str
    index: int
    """As `nvidia-smi` numbers it; for a MIG instance, its GPU's."""
    name: str | None = None
    pci_bus_id: str | None = None
    memory_total: int | None = None
    memory_used: int | None = None
    """Without the driver's reserve, unless `memory_reserved` is unknown."""
    memory_reserved: int | None = None
    utilization: float | None = None
    processes: tuple[Process, ...] | None = None
    fault: str | None = None
    """Why it is unhealthy."""
    exclusive_process: bool = False
    mig_mode: bool = False
    """True for an instance, and for a GPU in MIG mode that has none."""
    slot: int | None = None
    """The MIG index within the GPU; None for a whole GPU."""
    parent: str | None = None
    profile: str | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None
    aliases: tuple[str, ...] = ()
    """The UUIDs of further compute instances in the same GPU instance."""
    fraction: float = 1.0
    """How much of a whole GPU it is."""
    links: tuple[int, ...] = ()
    """How well it is joined to each GPU, by index. Higher is better."""

    @property
    def kind(self) -> str:
        return "gpu" if self.slot is None else "mig"

    @property
    def label(self) -> str:
        return str(self.index) if self.slot is None else f"{self.index}:{self.slot}"

    def unread(self, fault: str | None = None) -> "Device":
        """Its identity, with nothing that could be taken for a reading."""
        return replace(self, fault=fault, memory_used=None, utilization=None, processes=None)

    @property
    def capacity(self) -> int | None:
        """The memory that jobs can have."""
        if self.memory_total is None:
            return None
        return self.memory_total - (self.memory_reserved or 0)
