"""What follows from one attempt for the next, as pure functions: its state, its hosts, its cards.

A job that several hosts have queued may move between its attempts. A checkpoint must not be left
behind, so once an attempt has lasted, only the hosts that see the same folder keep the job.
"""

from dataclasses import replace
from typing import NamedTuple

from admit.admission.request_context import Avoidance
from admit.model import job as model
from admit.model.claim import PREEMPTED
from admit.model.job import Attempt, Failure, JobRecord
from admit.model.outcome import Next, Outcome
from admit.model.timings import AT_ONCE_SECONDS
from admit.util.mounts import is_same_folder

MOST_FALSE_STARTS = 30
OUT_OF_MEMORY = "it ran out of GPU memory"
_AWAITS_A_LARGER_CARD = f"{OUT_OF_MEMORY}, so it waits for a larger card"
_NEVER_FITTED_SECONDS = 600.0
"""A job that runs out of memory sooner would do so again. A later failure may be bad luck."""
_MOST_FAILURES_KEPT = 8
_HEAD_START_SECONDS = 2.0
"""For the host on which it has failed, since another card there comes before another host."""
_BRIEF_PATIENCE, _FIRST_PATIENCE, _LONGEST_PATIENCE = 5.0, 15.0, 1800.0
_LONGEST_PAUSE = 60.0
_STATES = {Next.DONE: model.DONE, Next.CANCELLED: model.CANCELLED, Next.FAILED: model.FAILED}


class Patience(NamedTuple):
    """How a job waits for its next attempt, for `seconds` from when it is queued again."""

    seconds: float = 0.0
    shuns: tuple[str, ...] = ()
    """The cards that it won't take meanwhile. With none, it does not start on this host at all."""


def following(job: JobRecord, last: Attempt | None, state: str, host: str) -> Attempt:
    """The attempt that comes after `last`, with what that passes on."""
    hosts = tuple(offer.host for offer in job.offers if offer.folder)
    if not last:
        return Attempt(1, state, host, hosts=_if_several(hosts, host))
    return Attempt(
        last.number + 1,
        state,
        host,
        preemptions=last.preemptions + (last.ending == PREEMPTED),
        changed=last.changed,
        false_starts=last.false_starts + (not last.has_started),
        hosts=_if_several(tuple(name for name in last.hosts if name in hosts), host),
        declined_by=last.declined_by,
        failures=last.failures,
    )


def ended(
    job: JobRecord,
    attempt: Attempt,
    outcome: Outcome,
    seconds: float,
    devices: tuple[str, ...],
    is_cancelled: bool,
) -> Attempt:
    """An attempt whose command has ended with this outcome, after so long on these cards."""
    at_once = seconds < AT_ONCE_SECONDS
    failure = [Failure(attempt.host, devices, at_once)] * (outcome.ending == "failed")
    return replace(
        attempt,
        state=state_after(job, attempt, outcome, is_cancelled),
        ending=outcome.ending,
        exit_status=outcome.exit_status,
        signal=outcome.signal,
        usage=outcome.usage,
        failures=(*attempt.failures, *failure)[-_MOST_FAILURES_KEPT:],
        hosts=attempt.hosts if at_once else _seeing_its_folder(job, attempt),
    )


def out_of_memory(
    job: JobRecord, attempt: Attempt, seconds: float, too_small: tuple[str, ...] | None
) -> Attempt:
    """A failed attempt, once its log has shown that it ran out of GPU memory after so long.

    Work that never fitted is not retried on a card of that size. `too_small` has this host's
    devices that are no larger, or is None if it has no larger one. A share is retried as usual,
    since a neighbour may have taken its memory.
    """
    attempt = replace(attempt, reason=OUT_OF_MEMORY)
    if attempt.is_last or job.request.share or seconds >= _NEVER_FITTED_SECONDS:
        return attempt
    if too_small:
        failures = *attempt.failures[:-1], replace(attempt.failures[-1], devices=too_small)
        return replace(attempt, reason=_AWAITS_A_LARGER_CARD, failures=failures)
    if _other_takers(attempt, attempt.host):
        return replace(attempt, declined_by=(*attempt.declined_by, attempt.host))
    why = f"{OUT_OF_MEMORY}, and was not retried on a card of the same size"
    return replace(attempt, state=model.FAILED, reason=why)


def has_run_out_of_memory(attempt: Attempt | None) -> bool:
    return bool(attempt and (attempt.reason or "").startswith(OUT_OF_MEMORY))


def lost(job: JobRecord, attempt: Attempt, why: str, is_cancelled: bool) -> Attempt:
    """An attempt whose command has started, and may or may not have finished its work."""
    died = replace(
        attempt, ending="died", is_starting=False, hosts=_seeing_its_folder(job, attempt)
    )
    if is_cancelled:
        return replace(died, state=model.CANCELLED, reason=None)
    return replace(died, state=model.QUEUED if _has_retry(job, attempt) else model.LOST, reason=why)


def false_start(attempt: Attempt, why: str, is_cancelled: bool) -> Attempt:
    """An attempt whose command never began. It uses up no retry."""
    never = replace(attempt, started_at=None, is_starting=False, ending="released", reason=why)
    if is_cancelled:
        return replace(never, state=model.CANCELLED, ending="cancelled", reason=None)
    if attempt.false_starts + 1 < MOST_FALSE_STARTS:
        return replace(never, state=model.QUEUED)
    return replace(never, state=model.FAILED, reason=f"it could never be started: {why}")


def declined(attempt: Attempt, why: str, is_cancelled: bool) -> Attempt | None:
    """A false start that leaves the job to its other hosts. None if none of those is left."""
    if not _other_takers(attempt, attempt.host):
        return None
    attempt = replace(attempt, declined_by=(*attempt.declined_by, attempt.host))
    return false_start(attempt, why, is_cancelled)


def state_after(job: JobRecord, attempt: Attempt, outcome: Outcome, is_cancelled: bool) -> str:
    """A job's state once an attempt has ended with this outcome."""
    has_retry = _has_retry(job, attempt)
    if job.sweep and outcome.exit_status:  # a part runs again only if something has killed it
        has_retry, is_cancelled = False, is_cancelled or outcome.status == model.SWEEP_CANCELLED
    return _STATES.get(outcome.what_next(has_retry, is_cancelled), model.QUEUED)


def may_come_to(job: JobRecord, attempt: Attempt, host: str) -> bool:
    """Whether a job that has an attempt on another host may yet be offered to this one again."""
    if attempt.is_last or host not in attempt.hosts:
        return False
    may_run_again = _has_retry(job, attempt) or job.request.preemptible
    return attempt.is_open or not attempt.has_started or may_run_again


def patience(last: Attempt, host: str) -> Patience:
    """How long a host holds a job back after an attempt, so that a better place may take it.

    While every failure has been at once and in one place, that place is the likelier cause, and
    the job stays away from it for longer each time.
    """
    if not last.has_started:
        is_own = last.host == host and last.false_starts
        return Patience(min(2.0 ** (last.false_starts - 1), _LONGEST_PAUSE) if is_own else 0.0)
    if last.ending != "failed" or not last.failures:
        return Patience()
    if last.host != host:
        return Patience(_HEAD_START_SECONDS)
    if last.reason == _AWAITS_A_LARGER_CARD:
        return Patience(_LONGEST_PATIENCE, last.failures[-1].devices)
    seconds, suspects = _BRIEF_PATIENCE, set(last.failures[-1].devices)
    for failure in last.failures:
        suspects &= set(failure.devices)
    if all(failure.at_once and failure.host == host for failure in last.failures):
        seconds = min(_FIRST_PATIENCE * 3 ** (len(last.failures) - 1), _LONGEST_PATIENCE)
    if not suspects and not _other_takers(last, host):
        return Patience()
    return Patience(seconds, tuple(sorted(suspects)))


def avoidance(last: Attempt | None, host: str, shuns: tuple[str, ...]) -> Avoidance:
    if not last:
        return Avoidance()
    failed_on = [uuid for one in last.failures if one.host == host for uuid in one.devices]
    avoids = tuple(reversed(dict.fromkeys(reversed(failed_on))))
    return Avoidance(avoids, shuns, bool(shuns and _other_takers(last, host)))


def _has_retry(job: JobRecord, attempt: Attempt) -> bool:
    return attempt.tries <= job.retries


def _other_takers(attempt: Attempt, host: str) -> set[str]:
    return set(attempt.hosts) - {host, *attempt.declined_by}


def _seeing_its_folder(job: JobRecord, attempt: Attempt) -> tuple[str, ...]:
    marks = {offer.host: offer.folder for offer in job.offers}
    own = marks.get(attempt.host, "")
    same = (host for host in attempt.hosts if is_same_folder(own, marks.get(host, "")))
    return _if_several(tuple(same), attempt.host)


def _if_several(hosts: tuple[str, ...], own: str) -> tuple[str, ...]:
    return hosts if len(hosts) > 1 and own in hosts else ()
