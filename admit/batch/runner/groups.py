"""A runner's ready jobs, grouped by what they ask for. Only each group's first is in the queue.

So a thousand like jobs cost one waiter, and start in the order of their submission.
"""

import bisect
import contextlib
import math
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from admit.admission.holder import Holder
from admit.admission.queue_entry import QueueEntry
from admit.admission.request_context import Avoidance, RequestContext, Submitted
from admit.admission.waiter import Waiter
from admit.batch.runner import attempts
from admit.batch.runner.verdicts import Facts
from admit.errors import AdmitError
from admit.job.environment import unpacked
from admit.machine.machine import Machine
from admit.model.claim import Claim
from admit.model.job import Bid, JobRecord
from admit.model.request import PRIORITIES, Request
from admit.planner import hosts
from admit.util import records
from admit.util.text import say_nothing

_MOST_WAITS = 64
"""Each wait costs descriptors and scans. With more kinds, the last few waits go round them."""
_WAITS_THAT_GO_ROUND, _TURN_SECONDS = 16, 2.0
_PAUSE_SECONDS = 2.0
_RANKS = {priority: -number for number, priority in enumerate(PRIORITIES)}


class Ready(NamedTuple):
    """A job that needs nothing more but its devices. They sort in the order of submission."""

    place: float
    id: str
    since: float
    job: JobRecord


class Kind(NamedTuple):
    """What the jobs of one group have in common."""

    request: Request
    placement: tuple[str, ...]
    is_contested: bool
    is_on_offer: bool
    """False for a contested job that this host has taken, so as to preempt for it."""
    avoidance: Avoidance

    @staticmethod
    def of(facts: Facts, avoidance: Avoidance) -> "Kind":
        request = replace(facts.job.request, name="", max_wait=None)
        return Kind(request, facts.job.placement, facts.is_contested, facts.is_on_offer, avoidance)


class JobGroup:
    """The ready jobs that ask for the same devices in the same way, and their one wait."""

    def __init__(self, machine: Machine, host: str, kind: Kind) -> None:
        self._machine, self._host, self.kind = machine, host, kind
        self.is_contested, self.is_on_offer = kind.is_contested, kind.is_on_offer
        # Without `max_used`, which each host fills in from its own settings.
        asked = records.to_record(replace(kind.request, max_used=None))
        self._digest = f"{zlib.crc32(records.dumps(asked).encode()):08x}"
        self.jobs: list[Ready] = []
        self.waiter: Waiter | None = None
        self._waits_for: Ready | None = None
        self._resume_at, self._could_preempt_since = 0.0, math.inf
        self._is_chosen_to_keep = False
        self._obstacles: int | None = None
        """Its last bid, if that was for the present first job."""
        self.had_turn_at = 0.0
        self.trouble: AdmitError | None = None
        """Why it last could not join the queue, or start a job."""
        self._trouble_since = 0.0

    @property
    def is_held_up(self) -> bool:
        """Whether it has found that its first job can't start now, nor by preempting."""
        waiter = self.waiter
        return bool(self.trouble or (waiter and waiter.reason and not waiter.could_preempt))

    @property
    def is_paused(self) -> bool:
        return not self.waiter and time.monotonic() < self._resume_at

    @property
    def trouble_seconds(self) -> float:
        return time.monotonic() - self._trouble_since if self.trouble else 0.0

    @property
    def should_take_first(self) -> bool:
        """Whether to take its first job, and preempt: no host with free devices has taken it."""
        waited = time.monotonic() - self._could_preempt_since
        return self.is_on_offer and bool(self.jobs) and waited > hosts.SECONDS_BEFORE_PREEMPTING

    def step(self) -> Holder | None:
        """Do what is due, and return any holder won. Then start a job, and call `move_up`.

        Raises as `Waiter.step` does.
        """
        if self.waiter and self.jobs[0] != self._waits_for:
            self.move_up()
        if self.is_paused:
            return None
        waiter = self.waiter or self._new_waiter()
        holder = waiter.step()
        if not holder and waiter.reason:
            self.trouble = None
            if not waiter.entry.claim.reason:
                self.show()
        since = min(self._could_preempt_since, time.monotonic())
        self._could_preempt_since = since if waiter.could_preempt else math.inf
        return holder

    def move_up(self) -> None:
        """Join the queue for the next job, then leave it for the last, so that nobody slips in."""
        last, self.waiter = self.waiter, None
        with contextlib.suppress(AdmitError):  # the next step tries again, and raises
            if self.jobs:
                _ = self._new_waiter().entry
        _leave(last)

    def show(self) -> None:
        """Bring the waiter's count and reason up to date in its file, for others to read."""
        if self.waiter and self.waiter.has_joined:
            self.waiter.entry.amend(count=len(self.jobs), reason=self.waiter.reason or None)

    def bid(self, holders: Sequence[Claim]) -> Bid | None:
        """Its bid to keep devices for its first job. None if that could not start here anyway."""
        if not (self.waiter and self.waiter.has_joined) or self.waiter.entry.claim.wait.held_back:
            return None
        winning = self._obstacles if self._is_chosen_to_keep else None
        in_the_way = *holders, *self.waiter.bookings_in_the_way
        self._obstacles = hosts.obstacles(self.waiter.entry.claim, in_the_way, winning)
        return Bid(self._digest, self._obstacles)

    def keep_if_chosen(self, bids_by_kind: Mapping[str, Mapping[str, int]]) -> None:
        job, everyones = self.jobs[0].job, bids_by_kind.get(self._digest, {})
        bids = {host: everyones[host] for host in job.hosts if host in everyones}
        self._is_chosen_to_keep = hosts.keeping_host(job.user, bids) == self._host
        if self.waiter and self.waiter.has_joined:
            self.waiter.entry.amend(may_keep=self._is_chosen_to_keep)

    def _new_waiter(self) -> Waiter:
        first, may_keep = self.jobs[0], self._is_chosen_to_keep or not self.is_on_offer
        submitted = Submitted(first.id, first.since, len(self.jobs), self.is_on_offer, may_keep)
        context = RequestContext(
            unpacked(first.job.placement), on_wait=say_nothing, submitted=submitted
        )
        context.avoidance = self.kind.avoidance
        request = replace(first.job.request, max_wait=None)  # the runner keeps the deadlines
        self.waiter, self._waits_for = Waiter(self._machine, request, context), first
        self._obstacles, self._could_preempt_since = None, math.inf
        return self.waiter

    def pause(self, trouble: AdmitError) -> None:
        self.leave()
        if type(trouble) is not type(self.trouble):
            self._trouble_since = time.monotonic()
            self._machine.say(str(trouble))
        self.trouble, self._resume_at = trouble, time.monotonic() + _PAUSE_SECONDS

    def leave(self) -> None:
        """Leave the host's queue."""
        waiter, self.waiter, self._could_preempt_since = self.waiter, None, math.inf
        _leave(waiter)


class JobGroups:
    """All of a runner's groups."""

    def __init__(self, machine: Machine, host: str) -> None:
        self._machine, self._host = machine, host
        self._guests: list[JobGroup] = []
        self._guests_until = 0.0
        self._groups: dict[Kind, JobGroup] = {}
        self._places: dict[str, tuple[JobGroup, Ready]] = {}

    def __iter__(self) -> Iterator[JobGroup]:
        return iter(list(self._groups.values()))

    def is_held_up(self, facts: Facts) -> bool:
        """Whether the group that a job belongs in has found that it can't start now."""
        avoidance = attempts.avoidance(facts.latest, facts.host, shuns=())
        group = self._groups.get(Kind.of(facts, avoidance))
        return bool(group and group.is_held_up)

    def add(self, facts: Facts, since: float, avoidance: Avoidance) -> None:
        job, kind = facts.job, Kind.of(facts, avoidance)
        self.remove(job.id)
        if kind not in self._groups:
            self._groups[kind] = JobGroup(self._machine, self._host, kind)
        like = self._groups.get(Kind.of(facts, Avoidance())) if avoidance.avoids else None
        if like and like.jobs and like.jobs[0].place > job.place:
            since = min(since, like.jobs[0].since - 0.001)  # a retry stays ahead of later jobs
        group, ready = self._groups[kind], Ready(job.place, job.id, since, job)
        bisect.insort(group.jobs, ready)
        self._places[job.id] = group, ready

    def remove(self, job_id: str) -> None:
        if place := self._places.pop(job_id, None):
            group, ready = place
            del group.jobs[bisect.bisect_left(group.jobs, ready)]

    def to_step(self, redis_is_down: bool) -> list[JobGroup]:
        """The groups that should be in the host's queue, in its order. The others leave it."""
        usable = [
            group for group in self if group.jobs and not (group.is_contested and redis_is_down)
        ]
        chosen = sorted(usable, key=_rank)
        if len(chosen) > _MOST_WAITS:
            chosen = self._some_of(chosen)
        for kind, group in list(self._groups.items()):
            if group.waiter and group not in chosen:
                group.leave()
            if not group.jobs:
                del self._groups[kind]
        return chosen

    def _some_of(self, ranked: list[JobGroup]) -> list[JobGroup]:
        """The first groups, the oldest, and a few guests, since any might fit a free card.

        The first guests are those that want other devices than any group before them.
        """
        first = ranked[: _MOST_WAITS - _WAITS_THAT_GO_ROUND]
        if (oldest := min(ranked, key=_age)) not in first:
            first[-1] = oldest  # only in the queue can it be promoted
        rest = [group for group in ranked if group not in first]
        if (now := time.monotonic()) > self._guests_until:
            unlike = {_devices_wanted(group): group for group in reversed(ranked)}.values()
            leading = sorted(set(unlike) - set(first), key=lambda group: group.had_turn_at)
            by_turns = sorted(rest, key=lambda group: group.had_turn_at)
            guests = dict.fromkeys(leading[: _WAITS_THAT_GO_ROUND // 2] + by_turns)
            self._guests = list(guests)[:_WAITS_THAT_GO_ROUND]
            self._guests_until = now + _TURN_SECONDS
            for group in self._guests:
                group.had_turn_at = now
        return first + [group for group in rest if group in self._guests]

    @property
    def entries(self) -> list[QueueEntry]:
        return [group.waiter.entry for group in self if group.waiter and group.waiter.has_joined]


def _leave(waiter: Waiter | None) -> None:
    if waiter:
        with contextlib.suppress(AdmitError):
            waiter.__exit__(None)


def _rank(group: JobGroup) -> tuple[bool, int, float]:
    first = group.jobs[0].job
    return first.request.preemptible, _RANKS.get(first.request.priority, 0), first.place


def _age(group: JobGroup) -> tuple[bool, float]:
    return group.jobs[0].job.request.preemptible, group.jobs[0].since


def _devices_wanted(group: JobGroup) -> object:
    request = replace(group.kind.request, time_limit=None, idle_timeout=None, kill_after=0)
    return replace(request, project=""), group.kind.placement
