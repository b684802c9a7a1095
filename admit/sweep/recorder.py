"""Writing each trial's result into the journal, and judging the card and the machine by it."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import BinaryIO

from admit.admission.request_context import Avoidance
from admit.errors import AdmitError
from admit.model import sweep as model
from admit.model.outcome import Next, Outcome
from admit.model.sweep import TrialAttempt
from admit.snapshot.running import AttemptFromSnapshot
from admit.sweep.bad_cards import BadCards
from admit.sweep.breaker import Breaker
from admit.sweep.logs import result_path, write_line
from admit.sweep.state.base import timestamp
from admit.sweep.state.journal import Journal
from admit.util.text import Say

_STATES = {Next.DONE: model.DONE, Next.CANCELLED: model.FAILED, Next.FAILED: model.FAILED}


class Recorder:
    """Any of a worker's threads may call it. `_lock` guards the breaker and `bad_cards`."""

    def __init__(self, journal: Journal, broken_after: int, say: Say) -> None:
        self._journal, self._lock = journal, threading.Lock()
        self.breaker = Breaker(broken_after)
        self.bad_cards = BadCards(broken_after, say)
        self.avoidance = Avoidance()
        """The cards that the next trial should keep off."""

    def note_start(self, attempt: TrialAttempt, labels: Mapping[str, str]) -> None:
        with self._lock:
            self.bad_cards.note_start(attempt, labels, time.monotonic())
            self.avoidance = self.bad_cards.avoidance(time.monotonic())

    def review_cards(self, progress_of: Callable[[int], tuple[str, int]]) -> None:
        with self._lock:
            self.bad_cards.review(time.monotonic(), progress_of)
            self.avoidance = self.bad_cards.avoidance(time.monotonic())

    def record(self, result: TrialAttempt, work_is_left: bool) -> None:
        """Write a result, with any earlier failures that it takes back."""
        with self._lock:
            cards = self.bad_cards
            handed_back = cards.judge(result, work_is_left, time.monotonic())
            self.avoidance = cards.avoidance(time.monotonic())
            judged = self.breaker.judge(result, work_is_left and not cards.has_hope)
            for attempt in handed_back:
                self.breaker.forget(attempt.trial)
            # This result comes last, so that the sweep does not look finished meanwhile.
            own = [attempt for attempt in handed_back if attempt.token == result.token]
            for attempt in *(a for a in handed_back if a not in own), *(own or judged):
                self._journal.append(attempt)


def conclude(
    attempt: TrialAttempt,
    log: BinaryIO,
    begun: AttemptFromSnapshot | None,
    outcome: Outcome,
    retries: int,
) -> TrialAttempt:
    """Close an attempt's log, and return its result: done, failed, or pending for a retry."""
    with contextlib.suppress(AdmitError, OSError):  # no fault of the disk may cost a result
        attempt = replace(attempt, code=begun.end(not outcome.status).code) if begun else attempt
    with contextlib.suppress(OSError), log:
        write_line(log, outcome.why)
    with contextlib.suppress(OSError):  # the trial made it, perhaps in an open --log-dir
        result_path(log.name).chmod(0o600)
    what_next = outcome.what_next(has_retry=attempt.failures < retries)
    return replace(
        attempt,
        state=_STATES.get(what_next, model.PENDING),
        failures=attempt.failures + (what_next not in (Next.DONE, Next.GIVEN_BACK)),
        ended_at=timestamp(),
        ending=outcome.ending,
        exit_status=outcome.exit_status,
        signal=outcome.signal,
        usage=outcome.usage,
    )
