"""Noticing a machine on which every trial fails at once, before it has used up the sweep."""

from dataclasses import replace

from admit.errors import AdmitError
from admit.model.sweep import DONE, EXCUSED, PENDING, TrialAttempt, TrialFailure, first_failures
from admit.model.timings import AT_ONCE_SECONDS


class Breaker:
    """Trips when `limit` different trials in a row fail at once. A recorder's lock guards it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._streak: dict[int, TrialAttempt] = {}
        self._failures_before: dict[int, int] = {}
        self._has_succeeded = False
        self.tripped_by: tuple[TrialFailure, ...] = ()
        """The first of the failures in that row."""

    @property
    def tripped(self) -> bool:
        return bool(self.tripped_by)

    @property
    def blames_machine(self) -> bool:
        """Whether it has tripped with no success here. After one, the trials may be at fault."""
        return self.tripped and not self._has_succeeded

    def forget(self, trial: int) -> None:
        """Leave out a failure that has been put down to one card."""
        self._streak.pop(trial, None)
        self._failures_before.pop(trial, None)

    def judge(self, result: TrialAttempt, work_is_left: bool) -> list[TrialAttempt]:
        """The results to record: this one and, if the machine is to blame, the excused failures."""
        seconds = (result.ended_at or 0) - result.started_at
        if result.state == DONE or (result.ending == "failed" and seconds > AT_ONCE_SECONDS):
            self._streak, self._failures_before = {}, {}
            self._has_succeeded |= result.state == DONE
        elif result.ending == "failed" and self._limit:
            self._streak[result.trial] = result
            self._failures_before.setdefault(result.trial, result.failures - 1)
            if work_is_left and len(self._streak) >= self._limit and not self.tripped:
                self.tripped_by = first_failures(self._streak.values())
        if not self.blames_machine:
            return [result]
        excused = [
            replace(attempt, state=PENDING, ending=EXCUSED, failures=self._failures_before[trial])
            for trial, attempt in self._streak.items()
        ]
        self._streak = {}
        return [result, *excused]


class Broken(AdmitError):
    """Trials fail at once on this machine."""

    exit_status = 1
