"""What `admit status` and `admit.devices()` show. The field names are the JSON keys."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LeaseStatus:
    id: str
    user: str
    name: str | None
    pid: int | None
    started_at: float | None
    """Like every time here, in seconds since 1970."""
    stale: str | None
    """`silent`, `orphaned` or `idle`; None for a lease that is not known to be stale."""
    kind: str
    """`job` or `reservation`."""
    until: float | None
    parent: str | None
    sweep: str | None
    share_bytes: int | None
    memory_used_bytes: int | None
    """By the processes that can be traced to this lease."""
    over_share: bool
    note: str | None
    last_active_at: float | None
    """When the host's exporter last saw work on this device, or else began to watch."""
    idle_seconds: float | None
    """For how long since then it has seen none."""
    job: str | None = None
    """The id of the submitted job that it is for."""
    ends_by: float | None = None
    """When it is gone at the latest: its time limit and `kill_after`, or its deadline."""
    preemptible: bool = False


@dataclass(frozen=True)
class StrangerStatus:
    """A process that belongs to none of its device's leases: outside use, or an intruder."""

    pid: int
    user: str | None
    program: str | None
    memory_used_bytes: int | None
    started_at: float | None
    strayed_from: str | None
    """The id of the lease, of other devices, that it was started under."""
    strayed_from_name: str | None


@dataclass(frozen=True)
class DeviceStatus:
    uuid: str | None
    index: int | None
    """As `nvidia-smi` numbers it; for a MIG instance, its GPU's. None for a leased device that
    no reading lists: it is lost, or its host has no exporter."""
    kind: str
    """`gpu` or `mig`."""
    name: str | None
    state: str | None
    """`free`, `leased`, `busy`, `drained` or `unhealthy`. Always known on this host."""
    reason: str | None
    memory_total_bytes: int | None
    memory_used_bytes: int | None
    utilization_ratio: float | None
    """For a MIG instance, known only on Hopper and later, through the host's exporter."""
    leases: list[LeaseStatus]
    label: str
    """How `--devices` names it: `3`, or `3:1` for a MIG instance."""
    profile: str | None
    kept_for: str | None = None
    """For a free device that is kept for a waiter, that waiter's id."""
    strangers: list[StrangerStatus] = field(default_factory=list)
    share_room_bytes: int | None = None
    """The largest share that a newcomer would be granted here now. None if that is not known."""
    booked_from: float | None = None
    """When its next booking begins. Until then it serves only work that will be gone."""


@dataclass(frozen=True)
class WaiterStatus:
    id: str
    user: str
    host: str
    since: float
    reason: str | None
    name: str | None
    wants: str
    priority: str
    count: int = 1
    """How many requests it stands for: a submitted job's waiter also has the like ones behind."""
    job: str | None = None
    """The id of the first of those jobs."""
    start_by: float | None = None
    """When the present holders and bookings are out of its way. None if that is not known."""
    preemptible: bool = False
    sweep: str | None = None
    """The sweep for whose next trial it waits."""


@dataclass(frozen=True)
class HeldStatus:
    """A submitted job that may not begin yet, and the like ones behind it."""

    job: str
    user: str
    name: str | None
    wants: str | None
    """None, like `name`, for a user's further jobs of any kinds, which are only counted."""
    hosts: list[str]
    count: int
    since: float
    after: list[str]
    """The first three of the jobs whose end it awaits."""
    after_count: int
    begin_at: float | None
    cap: int | None
    """If its array's cap holds it, how many of the array may run at once."""


@dataclass(frozen=True)
class RunnerStatus:
    """One user's submitted jobs on one host, as their runner last counted them."""

    user: str
    host: str
    queued: int
    """With those that may not begin yet. A job that is offered to several hosts counts on each."""
    running: int
    silent_seconds: float
    silent: bool
    """The runner was killed, stopped or cut off, so its queued jobs may not start."""


@dataclass(frozen=True)
class HostStatus:
    host: str
    simulated: bool | None
    devices: list[DeviceStatus]
    read_at: float | None
    """When its devices were read; None for another host that has no exporter."""
    silent: bool
    """Its exporter has stopped writing, so only its claims are known."""
    version: str | None = None
    """Its version of admit: this command's, or that of another host's exporter."""
    owners: list[str] = field(default_factory=list)
    """Users, and Unix groups as `@name`. Empty if the host is everyone's."""
    guests: str | None = None
    """What others may run on a host with owners: `preemptible` work, or `none`."""


@dataclass(frozen=True)
class DrainStatus:
    host: str
    devices: list[str] | None
    """As `admit undrain` names them. None for the whole host."""
    user: str
    reason: str | None
    since: float
    fault: bool
    """Whether the exporter made it, after a critical XID."""
    until: float | None = None


@dataclass(frozen=True)
class BlockerStatus:
    """A lease that may still be on a booking's devices when that begins, or that still is."""

    id: str
    user: str
    name: str | None
    ends_by: float | None


@dataclass(frozen=True)
class BookingStatus:
    """It is listed until it ends. Once begun, it is also among the leases or the drains."""

    id: str
    user: str
    host: str
    devices: list[str]
    """As `--devices` names them. Empty for a drain of a whole host whose devices are not known."""
    begins_at: float
    until: float | None
    """None for a drain with no end."""
    blocked_by: list[BlockerStatus]
    name: str | None = None
    """For a drain, its reason."""
    kind: str = "reservation"
    """Or `drain`."""


@dataclass(frozen=True)
class SweepSummary:
    """A sweep that is running, or was a short while ago, with its trials by state."""

    user: str
    name: str
    state: str
    """One of `sweep.condition.ORDER`."""
    reason: str | None
    """Why no machine runs it, and which trials have failed."""
    pending: int
    running: int
    done: int
    failed: int
    hosts: list[str]
    """Those on which it runs, waits or has run."""
    heard_at: float
    """When any machine last reported on it."""
    gave_up_on: list[str]
    """The hosts that take no more of its trials, since those fail there at once."""


@dataclass(frozen=True)
class Status:
    hosts: list[HostStatus]
    queue: list[WaiterStatus]
    runners: list[RunnerStatus] = field(default_factory=list)
    drains: list[DrainStatus] = field(default_factory=list)
    sweeps: list[SweepSummary] = field(default_factory=list)
    held: list[HeldStatus] = field(default_factory=list)
    bookings: list[BookingStatus] = field(default_factory=list)
