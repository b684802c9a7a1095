"""What a host's exporter measures and publishes, and what Redis says of a claim."""

from typing import NamedTuple

from admit.model.claim import Claim
from admit.model.device import Device
from admit.util.data import Frozen


class LeaseObservation(Frozen):
    """What the exporter sees of one lease on one of its devices."""

    claim: str
    device: str
    pids: tuple[int, ...] = ()
    last_active: float | None = None
    idle_seconds: float | None = None
    idle: bool = False
    """Whether that is long enough to be stale."""


class KeptDevice(Frozen):
    """A free device's UUID, and the id of the waiter for which it is kept."""

    device: str
    claim: str


class Stranger(Frozen):
    """A process on a device that belongs to none of its leases: outside use, or an intruder."""

    device: str
    pid: int
    user: str | None = None
    program: str | None = None
    memory: int | None = None
    started_at: float | None = None
    strayed_from: str | None = None
    """The id of the lease, of other devices, that it was started under."""


class Readings(Frozen):
    """One host's devices and leases, as its exporter publishes them to Redis."""

    host: str
    devices: tuple[Device, ...] = ()
    sightings: tuple[LeaseObservation, ...] = ()
    unregistered: tuple[Claim, ...] = ()
    """Holders and waiters in the claim folder that Redis doesn't have."""
    simulated: bool = False
    fresh_for: float = 30.0
    """With no newer readings after this many seconds, the host is silent."""
    kept: tuple[KeptDevice, ...] = ()
    strangers: tuple[Stranger, ...] = ()
    version: str | None = None
    """The exporter's version of admit."""


class Published(NamedTuple):
    """What Redis has of one host."""

    readings: Readings | None
    age: float
    """Seconds since they were written, by Redis's clock."""
    drains: list[Claim]

    @property
    def fresh(self) -> Readings | None:
        return self.readings if self.readings and self.age <= self.readings.fresh_for else None


class Activity(Frozen):
    """A lease's entry in the `activity` hash, which its release copies into the history."""

    active_gpu_seconds: float | None = None
    measured_gpu_seconds: float | None = None
    """The GPU-seconds, since it began, for which work or its absence could be told."""
    last_active: float | None = None
    last_active_by_device: tuple[float, ...] = ()
    """In the order of the claim's devices. A restarted exporter goes on from these."""
    measured_until: float | None = None


class Registered(NamedTuple):
    """A live claim as Redis has it."""

    claim: Claim
    seconds_left: float
    """Until it lapses, by Redis's clock."""

    @property
    def silent(self) -> bool:
        """Whether it has missed two of the three renewals that fit in a TTL."""
        return self.claim.has_process and self.seconds_left < self.claim.ttl / 3
