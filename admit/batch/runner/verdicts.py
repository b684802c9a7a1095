"""What the runner does with a job, as pure functions of facts. `backlog.py` carries it out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from admit.admission.fallback import falls_back
from admit.admission.request_context import Avoidance
from admit.batch.records.sweep_standing import as_shown
from admit.batch.runner import attempts
from admit.errors import AdmitError, Impossible, Unavailable
from admit.model import job as model
from admit.model.job import Attempt, JobRecord, Listing
from admit.model.timings import GRACE_SECONDS
from admit.util.units import format_duration

RETRY_SECONDS = 1.0
_IMPOSSIBLE_FOR_SECONDS = 5.0
"""The request was possible when submitted, so its cards may only be being sliced anew."""


@dataclass(frozen=True)
class Facts:
    """What one host knows of a job: from its disk, its processes, and what Redis last said."""

    job: JobRecord
    host: str
    now: float = 0.0
    attempt: Attempt | None = None
    """The latest on this disk."""
    listing: Listing | None = None
    redis_is_down: bool = False
    is_cancelled: bool = False
    is_supervised: bool = False
    """For a running attempt, whether its supervisor, its stand-in or its command may be alive."""
    has_rebooted: bool = False
    """For one that is not supervised, whether it is from another boot."""
    queued_again_at: float = 0.0
    """After an attempt, when that ended by this host's clock, or when this host heard so."""
    dependencies: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    """By id, the state of each job that it waits for and that has ended, and when, as above."""
    is_held_up: bool = False
    """Whether the jobs like it have been found unable to start now."""
    turn_at: float | None = 0.0
    """Since when the cap on its array has not held it back. None while that does."""

    @property
    def latest(self) -> Attempt | None:
        """The job's latest attempt on any host. One that this host holds outweighs Redis."""
        own, listed = self.attempt, self.listing.summary.attempt if self.listing else None
        if own and own.host == self.host and not own.is_open:
            return own
        return listed if model.progress_of(listed) > model.progress_of(own) else own

    @property
    def is_contested(self) -> bool:
        """Whether another host might take the job, or has."""
        if not (latest := self.latest):
            return len(self.job.offers) > 1
        return latest.is_open or latest.host != self.host

    @property
    def is_on_offer(self) -> bool:
        """Whether the job is contested, and this host has not taken it."""
        return self.is_contested and not (self.listing and self.listing.taken_by == self.host)

    @property
    def may_take(self) -> bool:
        """Whether this host could take the job, as far as Redis has said."""
        if not self.is_contested:
            return True
        listing, latest = self.listing, self.latest
        if self.redis_is_down or not listing or listing.taken_by not in (None, self.host):
            return False
        has_heard = model.progress_of(listing.summary.attempt) == model.progress_of(latest)
        if not has_heard or (latest and not latest.is_open):
            return False
        return listing.is_sure or listing.cancelled_by is not None


@dataclass(frozen=True)
class Leave:
    """Drop this host's copy, since the job is another host's for good."""


@dataclass(frozen=True)
class Hold:
    """Do nothing until there is news, or until `review_at`."""

    awaits: tuple[str, ...] = ()
    """The ids of the jobs whose end is such news."""
    review_at: float | None = None


@dataclass(frozen=True)
class Queue:
    """Wait for devices, and start the job on them."""

    since: float
    """When it became ready, which is its place in the queue."""
    review_at: float | None = None
    avoidance: Avoidance = field(default_factory=Avoidance)


@dataclass(frozen=True)
class StartWithoutGpu:
    """Start the job with no claim."""


@dataclass(frozen=True)
class Close:
    """End the job without starting it."""

    state: str
    reason: str | None = None
    exit_status: int | None = None


@dataclass(frozen=True)
class Watch:
    """Let the running job be."""

    claim_to_cancel: str | None = None


@dataclass(frozen=True)
class TakeForLost:
    """Write this ending, since no process is left to write the real one."""

    attempt: Attempt


@dataclass(frozen=True)
class Retire:
    """The job is over. Close its record, once Redis has heard."""


Verdict = Leave | Hold | Queue | StartWithoutGpu | Close | Watch | TakeForLost | Retire


def decide(facts: Facts) -> Verdict:
    job, attempt, listing = facts.job, facts.latest, facts.listing
    if not attempt and listing and facts.host not in (listing.summary.hosts or [facts.host]):
        return Leave()  # its submitter never heard that this host had queued it
    if attempt and attempt.host != facts.host:
        is_written_off = listing and listing.is_written_off and not attempt.is_open
        counts_against_a_cap = job.element and job.element.cap and not attempt.is_last
        if counts_against_a_cap and not is_written_off and not attempt.is_open:
            return Hold()
        if is_written_off or not attempts.may_come_to(job, attempt, facts.host):
            return Leave()
        if not attempt.is_open:
            return Hold()
    if not attempt or attempt.state == model.QUEUED:
        return _while_queued(facts)
    if attempt.state != model.RUNNING:
        return Retire()
    if facts.is_supervised:
        return Watch(attempt.claim if facts.is_cancelled else None)
    attempt = replace(attempt, ended_at=facts.now)
    if attempt.is_starting and not facts.has_rebooted:
        why = "its supervisor was killed before it began"
        return TakeForLost(attempts.false_start(attempt, why, facts.is_cancelled))
    why = "its host restarted or its supervisor was killed, so how it ended is not known"
    return TakeForLost(attempts.lost(job, attempt, why, facts.is_cancelled))


def after_failed_wait(
    job: JobRecord, error: AdmitError, is_contested: bool, lasted_seconds: float
) -> StartWithoutGpu | Close | None:
    """What to do with a queued job whose wait has failed. None is to try again.

    A contested job that is impossible here is left for its other hosts.
    """
    is_hopeless = isinstance(error, Impossible) and not is_contested
    if falls_back(job.request, error) or (is_hopeless and lasted_seconds > _IMPOSSIBLE_FOR_SECONDS):
        return _without_gpu(job, error)
    return None


def _while_queued(facts: Facts) -> Verdict:
    job, attempt, now = facts.job, facts.latest, facts.now
    if not facts.may_take:
        return Hold()
    if facts.is_cancelled:
        return Close(model.CANCELLED)
    if attempt and facts.host in attempt.declined_by:
        return Hold()
    if not attempt and facts.is_contested and now > job.arrived_at + model.KEEP_RECORD_SECONDS:
        return Close(model.LOST, "too old to be sure that no other host ran it")
    for dependency in job.after:
        state, _ = facts.dependencies.get(dependency.id, (model.DONE, 0))
        if dependency.must_succeed and state != model.DONE:
            how = "failed" if state == model.FAILED else f"was {state}"
            return Close(model.SKIPPED, f"{as_shown(dependency.id)} {how}")
    awaits = tuple(d.id for d in job.after if d.id not in facts.dependencies)
    begin_at = job.begin_at if job.begin_at and job.begin_at > now else None
    if awaits or begin_at:
        return Hold(awaits, begin_at)
    if facts.turn_at is None:
        return Hold()
    moments = [job.arrived_at, job.begin_at or 0, facts.queued_again_at, facts.turn_at]
    since = max(*moments, *(ended_at for _, ended_at in facts.dependencies.values()))
    seconds, shuns = attempts.patience(attempt, facts.host) if attempt else attempts.Patience()
    if job.request.max_wait is not None:
        seconds = min(seconds, job.request.max_wait / 2)
    if is_patient := seconds > 0 and now < since + seconds:
        if not shuns:
            return Hold(review_at=since + seconds)
    elif not job.needs_gpu:
        return StartWithoutGpu()
    if not isinstance(verdict := _within_max_wait(facts, since), Queue):
        return verdict
    review_at = since + seconds if is_patient else verdict.review_at
    return Queue(since, review_at, attempts.avoidance(attempt, facts.host, shuns * is_patient))


def _within_max_wait(facts: Facts, since: float) -> Verdict:
    """Apply `--max-wait`. Each job gets a moment for a card to clear or another host to act."""
    request = facts.job.request
    if request.max_wait is None:
        return Queue(since)
    if facts.now < (deadline := since + max(request.max_wait, GRACE_SECONDS)):
        return Queue(since, review_at=deadline)
    if not facts.is_held_up:
        return Queue(since, review_at=facts.now + RETRY_SECONDS)
    within = f"within {format_duration(request.max_wait)}" if request.max_wait else "at once"
    return _without_gpu(facts.job, Unavailable(f"can't get {request.wants()} {within}"))


def _without_gpu(job: JobRecord, error: AdmitError) -> StartWithoutGpu | Close:
    if job.request.fallback:
        return StartWithoutGpu()
    return Close(model.FAILED, error.cause, error.exit_status)
