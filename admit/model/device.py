"""One reading of a whole GPU or a MIG instance. What NVML could not tell is None, never zero."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from admit.model.faults import Fault
from admit.util.data import Frozen
from admit.util.records import observed
from admit.util.units import MIB, Size

# A Wayland compositor is in the compute list too, with a few dozen MiB.
_LARGEST_COMPOSITOR = 256 * MIB

UNIDENTIFIED = "unidentified-"
"""The start of a made-up UUID, for a card too broken to give its own."""
MPS_SERVER = "nvidia-cuda-mps-server"
_HEALTH = "fault", "fault_kind", "fault_code"
_USE = "memory_used", "system_memory_used", "utilization", "processes"


class Process(Frozen):
    """A process that NVML lists on a device."""

    pid: int
    memory: int | None = None
    lists: str = "C"
    """Which of NVML's lists have it: Compute, Graphics, MPS."""
    name: str | None = None
    """Its program. None if it has ended, or can't be seen from here."""
    ignored: bool = False
    """Whether `ignore_processes` covers it, so that it is not use of the device."""
    claim: str | None = observed(None)
    """The id of the claim whose job it belongs to."""
    is_untraceable: bool = observed(False)
    """On a leased device, whether its pid tells nothing. It has ended, or NVML gives another
    number for it: the host's in some containers, and 1 under gVisor."""
    is_in_container: bool = observed(False)
    """On a leased device, for a process of no claim: whether it has pids of its own."""


class Device(Frozen):
    """A whole GPU or a MIG instance: what can be leased. Its field names are stored."""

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
    """Why it is unhealthy, in words."""
    fault_kind: str | None = None
    """This and the next are the `kind` and `code` of its `Fault`."""
    fault_code: int | None = None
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
    system_memory: int | None = None
    """For a device with no memory of its own, the system's, which it uses instead."""
    system_memory_used: int | None = None
    untraced_memory: bool = False
    """Whether memory that no process explains is normal here, and so no sign of use."""
    max_used: Size | None = None
    """The reader's setting of that name, which decides the state that is shown."""
    clearing: bool = observed(False)
    """Whether its use may be left over from a job that has just ended; see `Grace`."""

    @property
    def gpu(self) -> str:
        """The UUID of the physical card."""
        return self.parent or self.uuid

    @property
    def uuids(self) -> tuple[str, ...]:
        return self.uuid, *self.aliases

    @property
    def kind(self) -> str:
        return "gpu" if self.slot is None else "mig"

    @property
    def label(self) -> str:
        return str(self.index) if self.slot is None else f"{self.index}:{self.slot}"

    def has_fault(self, *faults: Fault) -> bool:
        """Whether it has a fault of the same kind as one of these."""
        return any(self.fault_kind == fault.kind for fault in faults)

    def unread(self, fault: Fault | None = None) -> "Device":
        """A copy that says only which device it is and, if one is given, its fault."""
        health = fault.as_fields() if fault else dict.fromkeys(_HEALTH)
        return replace(self.without_use(), **health)

    def without_use(self) -> "Device":
        """A copy with unknown memory use, utilisation and processes."""
        unknown: dict[str, Any] = dict.fromkeys(_USE)
        return replace(self, **unknown)

    @property
    def capacity(self) -> int | None:
        """The memory that jobs can have."""
        if self.memory_total is None:
            return self.system_memory
        return self.memory_total - (self.memory_reserved or 0)


def identified_gpus(devices: Iterable[Device]) -> tuple[str, ...]:
    """The UUIDs of the physical cards. They tell machines apart where host names do not."""
    return tuple(dict.fromkeys(d.gpu for d in devices if not d.gpu.startswith(UNIDENTIFIED)))


def is_overlooked(process: Process) -> bool:
    """Whether it is part of a desktop, or ignored by name, and so no work of anyone's."""
    if process.ignored:
        return True
    if "G" not in process.lists or "M" in process.lists:
        return False
    if "C" not in process.lists:
        return True
    return process.memory is not None and process.memory < _LARGEST_COMPOSITOR
