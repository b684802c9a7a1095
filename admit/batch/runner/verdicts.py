"""What the runner does with a job, as pure functions of facts. `backlog.py` carries it out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from admit.admission.fallback import falls_back
from admit.errors import AdmitError, Impossible, Unavailable
from admit.model import job as model
from admit.model.job import Attempt, JobRecord, Listing
from admit.model.outcome import Next, Outcome
from admit.model.timings import GRACE_SECONDS
from admit.util.units import format_duration

RETRY_SECONDS = 1.0
_IMPOSSIBLE_FOR_SECONDS = 5.0
"""The request was possible when submitted, so its cards may only be being sliced anew."""
_STATES = {Next.DONE: model.DONE, Next.CANCELLED: model.CANCELLED, Next.FAILED: model.FAILED}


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
    """For a running attempt, whether its supervisor or its stand-in is alive."""
    dependencies: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    """By id, the state and the end of each job that it waits for and that has ended."""
    is_held_up: bool = False
    """Whether the jobs like it have been found unable to start now."""

    @property
    def is_contested(self) -> bool:
        """Whether another host might take the job. Once it has an attempt here, none can."""
        return len(self.job.offers) > 1 and self.attempt is None

    @property
    def is_on_offer(self) -> bool:
        """Whether the job is contested, and this host has not taken it."""
        return self.is_contested and not (self.listing and self.listing.taken_by == self.host)

    @property
    def may_take(self) -> bool:
        """Whether this host could take the job, as far as Redis has said."""
        if not self.is_contested:
            return True
        listing = self.listing
        if self.redis_is_down or not listing or listing.taken_by not in (None, self.host):
            return False
        return listing.is_sure or listing.cancelled_by is not None


@dataclass(frozen=True)
class Leave:
    """Drop this host's copy, since the job has an attempt on another host."""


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
    attempt, listing = facts.attempt, facts.listing
    if attempt.host != facts.host if attempt else listing and listing.summary.attempt:
        return Leave()
    if not attempt or attempt.state == model.QUEUED:
        return _while_queued(facts)
    if attempt.state != model.RUNNING:
        return Retire()
    if facts.is_supervised:
        return Watch(attempt.claim if facts.is_cancelled else None)
    died = replace(attempt, ended_at=facts.now, ending="died")
    if facts.is_cancelled:
        return TakeForLost(replace(died, state=model.CANCELLED, reason=None))
    reason = "its host restarted or its supervisor was killed, so how it ended is not known"
    state = model.QUEUED if attempt.tries <= facts.job.retries else model.LOST
    return TakeForLost(replace(died, state=state, reason=reason))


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


def state_after(job: JobRecord, attempt: Attempt, outcome: Outcome, is_cancelled: bool) -> str:
    """A job's state once an attempt has ended with this outcome."""
    has_retry = attempt.tries <= job.retries
    if job.sweep and outcome.exit_status:  # a part runs again only if something has killed it
        has_retry, is_cancelled = False, is_cancelled or outcome.status == model.SWEEP_CANCELLED
    return _STATES.get(outcome.what_next(has_retry, is_cancelled), model.QUEUED)


def _while_queued(facts: Facts) -> Verdict:
    job, attempt, now = facts.job, facts.attempt, facts.now
    if not facts.may_take:
        return Hold()
    if facts.is_cancelled:
        return Close(model.CANCELLED)
    if facts.is_contested and now > job.submitted_at + model.KEEP_RECORD_SECONDS:
        return Close(model.LOST, "too old to be sure that no other host ran it")
    for dependency in job.after:
        state, _ = facts.dependencies.get(dependency.id, (model.DONE, 0))
        if dependency.must_succeed and state != model.DONE:
            how = "failed" if state == model.FAILED else f"was {state}"
            return Close(model.SKIPPED, f"{dependency.id} {how}")
    awaits = tuple(d.id for d in job.after if d.id not in facts.dependencies)
    begin_at = job.begin_at if job.begin_at and job.begin_at > now else None
    if awaits or begin_at:
        return Hold(awaits, begin_at)
    if not job.needs_gpu:
        return StartWithoutGpu()
    moments = [job.queued_at or job.submitted_at, job.begin_at, attempt.ended_at if attempt else 0]
    moments += [ended_at for _, ended_at in facts.dependencies.values()]
    return _within_max_wait(facts, since=max(moment or 0 for moment in moments))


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
