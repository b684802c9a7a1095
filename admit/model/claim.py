"""The one record behind waiters, jobs, shares, reservations, bookings and drains."""

import math
import re
from dataclasses import field, replace
from typing import Any

from admit.model.request import Request
from admit.model.standing import Standing
from admit.model.timings import HOLDER_TICK_SECONDS
from admit.model.usage import Usage
from admit.util import records
from admit.util.data import Frozen
from admit.util.records import GROUP, Record, observed

ID_PATTERN = "[0-9a-f]{12}"

FORMAT = 1
EVERY_DEVICE = "*"
SHARED_TOKEN = "shared"
LEASE = "ADMIT_LEASE"
"""The variable that names the lease of a job's processes."""
FOREVER = float(2**40)
PREEMPTED = "preempted"
ENDINGS = {
    "finished": "the job exited with status 0",
    "failed": "the job exited with another status, or by a signal",
    "released": "its owner released it",
    "cancelled": "`admit cancel`",
    "time_limit": "it reached its time limit, or a reservation its deadline",
    "idle": "it was reclaimed for idleness",
    PREEMPTED: "it was preemptible, and another request needed its devices",
    "died": "its holder was killed, as its unlocked claim proved",
    "expired": "its renewals stopped",
}

JOB = "job"
RESERVATION = "reservation"
DRAIN = "drain"
CONTEXT = "context"
"""Holds nothing: it tells worker processes that a CUDA context is a sibling's leftover."""

BY_QUOTA, BY_DEVICES = "quota", "devices"
"""What can hold a waiter back: its user's quota; or drains, faults and outside use."""

_PLAIN_REQUEST = Request()
_SHORTEST_STAY = 2.0


class Wait(Frozen):
    """What a claim has only while it waits."""

    candidates: tuple[str, ...] = ()
    """The UUIDs that it could use."""
    count: int = 1
    """How many submitted jobs it stands for: its own, and the like ones behind that."""
    more_trials: int = 0
    """For a sweep's waiter, how many further trials could start straight after its own."""
    oldest_at: float | None = None
    """When it became its user's oldest request that could run. It is promoted from then."""
    held_back: str | None = None
    """`BY_QUOTA` or `BY_DEVICES`, if it could not start even once the present holders had left."""
    keeps_quota: float = 0.0
    """The GPUs of its user's quota that are kept for it, since it was overdue and lacked them."""
    avoids: tuple[str, ...] = ()
    """The UUIDs on which its work has failed, the latest last. It prefers any others."""
    shuns: tuple[str, ...] = ()
    """The UUIDs that it won't take for now, since they may be bad cards."""
    victims: tuple[str, ...] = ()
    """The ids of the preemptible holders that it asks to end."""
    blocks: tuple[str, ...] = ()
    """The ids of the leases that it is asked from, and that can't end before it has started."""
    is_offered: bool = False
    """Whether another host may yet take its job."""
    may_keep: bool = True
    """Whether this host may keep free devices for it.

    A job that is offered to several hosts keeps devices on only one of them.
    """
    standing: Standing | None = None
    """In Redis, its user's recent use, for waiters that can't read its claim folder."""
    start_by: float | None = None
    """In Redis, when it will start at the latest, as its waiter last worked that out."""
    gone_by: float | None = None
    """If only a booking holds it back: it would start now, were it sure to be gone by then."""
    unresponsive: bool = observed(False)
    """Whether its process is stopped. Others pass it until that wakes."""

    @property
    def successors(self) -> int:
        """How many like requests its process will make in turn, as soon as each has its devices."""
        return self.count - 1 + self.more_trials


class Processes(Frozen):
    """The processes behind a claim."""

    pid: int | None = None
    """The job's process; before there is one, the holder's."""
    holder_pid: int | None = None
    pid_namespace: int | None = None
    own_pids: tuple[int, ...] = ()
    """Processes whose use of a device this claim does not count as outside use."""
    workers_of: int | None = None
    """For a worker process, as of multiprocessing or joblib, its parent's pid."""
    has_stand_in: bool = False
    """Whether a stand-in takes over if the holder is killed."""
    unattended: str | None = None
    """While the stand-in renews the claim, why the holder does not: `silent` or `orphaned`."""


class Hardware(Frozen):
    """What a drain or a booking knows of its host's cards."""

    gpus: tuple[str, ...] = ()
    """The host's cards, where they were known. They tell apart two hosts with one name."""
    fault: bool = False
    """Whether the exporter made the drain for a critical XID. Its device shows as `unhealthy`."""
    energy: float | None = None
    """For a fault, the card's energy counter at that time. A lower one later proves a reset."""
    boot: str | None = None
    """For a fault, the boot in which it happened."""


class Claim(Frozen):
    """Who waits for devices or holds them.

    It is stored as one flat JSON object, whose keys are its fields' names and its groups' fields'.
    Like all of `model`, it never changes once made, so threads can share it.
    """

    # Who asks, and for what
    id: str
    kind: str = JOB
    user: str = ""
    host: str = ""
    name: str = ""
    request: Request = _PLAIN_REQUEST
    job: str | None = None
    """The id of the submitted job that it waits or holds for."""
    sweep: str | None = None
    reason: str | None = None
    """Why it waits, or why it drains."""

    # What it holds
    devices: tuple[str, ...] = ()
    """The UUIDs that it holds; none while it waits."""
    weight: float = 0.0
    """How many GPUs it counts as, in quotas and reports."""
    share_bytes: tuple[int, ...] = ()
    """For a share, its memory on each device."""
    at_home: bool = False
    """Whether its user is one of its host's owners."""
    token: str = ""
    """The value of its lease keys. Nested claims have their parent's, and shares all have one."""

    # Its life
    since: float = 0.0
    """When it arrived."""
    since_in_redis: float | None = None
    """`since` on Redis's clock, which is the one that all of a pool can compare."""
    booted_at: float | None = None
    """When its host booted, by the wall clock then. A step of that clock shows against it."""
    started_at: float | None = None
    """Set once the live check has passed."""
    begins_at: float | None = None
    """When a booking begins. Its `since` and `started_at` are the same, since it never waits."""
    until: float | None = None
    """When a claim that lives with no process ends. Other claims have None."""
    extend_to: float | None = None
    """The time limit that `admit extend` asks its holder for; see `manage.time_limits`."""
    being_ended: str | None = None
    """Once its job has been told to end, why: one of `ENDINGS`. It stands if the holder dies."""
    ended: str | None = None
    """How it ended: one of `ENDINGS`."""
    ended_at: float | None = None
    usage: Usage | None = None
    """What its job has used: lately while it runs, and in all once it has ended."""

    # The leases around it
    ancestors: tuple[str, ...] = ()
    """The ids of the claims it is nested in, outermost first."""
    asked_from: tuple[str, ...] = ()
    """The ids of the leases around it that it, or an ancestor, has left by `no_nest`."""
    also_holds: tuple[str, ...] = ()
    """The ids of leases whose holder waits for this one, and so may not end before it starts."""
    allowed: str | None = None
    """The CUDA_VISIBLE_DEVICES from outside all its ancestors, for `no_nest` to go back to."""

    # Where it is recorded
    folder: str = ""
    """The identity of its claim folder."""
    namespace: str | None = None
    """Its Redis namespace; None if it is not in Redis."""
    ttl: float = 30.0

    wait: Wait = field(default=Wait(), metadata=GROUP)
    processes: Processes = field(default=Processes(), metadata=GROUP)
    hardware: Hardware = field(default=Hardware(), metadata=GROUP)

    def changed(self, **fields: Any) -> "Claim":
        """A copy with these fields changed, which may be its own or its groups'."""
        return records.changed(self, fields)

    @property
    def waiting(self) -> bool:
        return not self.devices

    @property
    def holds_lease(self) -> bool:
        """Whether it has been granted devices, with Redis or without.

        It is false for a drain and a context, and true for any kind that only a later release
        knows.
        """
        return bool(self.devices) and self.kind not in (DRAIN, CONTEXT)

    @property
    def has_process(self) -> bool:
        """Whether it lasts as long as its file is locked. If not, it lasts until `until`."""
        return self.until is None

    @property
    def is_reservation(self) -> bool:
        return self.kind == RESERVATION

    @property
    def is_drain(self) -> bool:
        return self.kind == DRAIN

    @property
    def is_booking(self) -> bool:
        """Whether it is a reservation or a drain for set times, begun or not."""
        return self.begins_at is not None

    @property
    def is_started(self) -> bool:
        """Whether it has passed the live check. Until then its holder may still back off."""
        return self.started_at is not None

    @property
    def is_charged(self) -> bool:
        """Whether it counts in its user's quota and recent use. A nested claim's parent does."""
        return not self.ancestors and not self.request.preemptible and not self.at_home

    @property
    def longest_stay(self) -> float:
        """The most seconds from its start to its end. A reservation can be extended."""
        limit = None if self.is_reservation else self.request.time_limit
        return math.inf if limit is None else limit + self.request.kill_after

    @property
    def seconds_to_yield(self) -> float:
        """How long before a booking its job must be told to end, to be gone in time."""
        return self.request.kill_after + HOLDER_TICK_SECONDS

    @property
    def seconds_to_clear(self) -> float:
        """How long before a booking of its devices it must start at the latest.

        A preemptible job is told to end in time, and one in a reservation has its limit cut.
        """
        if self.is_reservation:
            return self.request.time_limit or math.inf
        if self.request.preemptible:
            return min(self.longest_stay, self.seconds_to_yield)
        return min(self.longest_stay, _SHORTEST_STAY) if self.ancestors else self.longest_stay

    @property
    def ends_by(self) -> float | None:
        """When a holder is gone at the latest, if it has a limit."""
        if self.until is not None or self.started_at is None:
            return None if self.until == FOREVER else self.until
        return self.started_at + self.longest_stay if self.longest_stay < math.inf else None

    @property
    def parent(self) -> str | None:
        return self.ancestors[-1] if self.ancestors else None

    @property
    def who(self) -> str:
        return f"{self.user} ({self.name})" if self.name else self.user

    @property
    def redis_ahead(self) -> float:
        """What to add to its times to have them on Redis's clock."""
        return 0.0 if self.since_in_redis is None else self.since_in_redis - self.since

    def covers(self, uuid: str) -> bool:
        return uuid in self.devices or EVERY_DEVICE in self.devices

    def with_ending(self, now: float, otherwise: str) -> "Claim":
        """This claim, which is known to be over, with `ended` filled in.

        A holder writes its ending before it unlocks, so one that wrote none has died. `otherwise`
        is the ending of a claim with no process that is over before its deadline.
        """
        if self.ended:
            return self
        if self.until is None:
            return replace(self, ended="died")
        if self.until <= now:
            return replace(self, ended="time_limit", ended_at=self.until)
        return replace(self, ended=otherwise)

    @staticmethod
    def of_unknown_holder(claim_id: str, uuid: str) -> "Claim":
        """Stands for whoever has a device's lease in Redis, where no record says who."""
        return Claim(claim_id, user="someone", devices=(uuid,), started_at=0)

    def to_record(self) -> Record:
        return {"format": FORMAT, **records.to_record(self)}

    @staticmethod
    def from_record(record: Record) -> "Claim":
        """Read a record of any format, or raise ValueError for junk."""
        version, claim_id = record.get("format"), record.get("id")
        if type(version) is not int or not re.fullmatch(ID_PATTERN, str(claim_id)):
            raise ValueError("not a claim")
        try:
            return records.from_record(Claim, record)
        except ValueError:
            if version <= FORMAT:
                raise
        # A later release wrote it. Read as much as says what it holds, or else assume every device.
        for essentials in (("devices", "until", "ended"), ("devices", "until"), ("devices",)):
            try:
                kept = {key: record.get(key) for key in ("id", *essentials)}
                return records.from_record(Claim, kept)
            except ValueError:
                continue
        return Claim(str(claim_id), devices=(EVERY_DEVICE,))
