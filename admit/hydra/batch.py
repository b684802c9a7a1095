"""One batch of a multirun's jobs, as a source of trials for the dispatcher."""

import functools
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from omegaconf import DictConfig, open_dict

from admit.admission.request_context import Avoidance
from admit.dispatch.children import OwnChild
from admit.dispatch.source import Launch, Seat
from admit.errors import AdmitError
from admit.hydra.code import MultirunCode
from admit.hydra.handover import Handover
from admit.model.claim import PREEMPTED
from admit.model.code import some_of
from admit.model.outcome import Outcome
from admit.util.text import Say


class TrialTraceback(Exception):
    """The cause of a trial's exception: a traceback can't cross between processes, but text can."""


class Batch:
    """A `TrialSource`. Each job's own thread stores its result in `returns`."""

    def __init__(
        self,
        compose: Callable[[Sequence[str]], DictConfig],
        handover: Handover,
        code: MultirunCode | None,
        job_overrides: Sequence[Sequence[str]],
        first_number: int,
        say: Say,
        warn: Say,
    ) -> None:
        self._compose, self._handover, self._code = compose, handover, code
        self._overrides, self._first_number = job_overrides, first_number
        self._say, self._warn = say, warn
        self._pending = deque((index, 1) for index in range(len(job_overrides)))
        """Each job's index, and the number of its next attempt."""
        self.returns: dict[int, JobReturn] = {}

    def has_work(self) -> bool:
        return bool(self._pending)

    def trials_left(self) -> int:
        return len(self._pending)

    def is_spent(self) -> bool:
        """Not before every job has returned, since one that is preempted runs again."""
        return len(self.returns) == len(self._overrides)

    def avoidance(self) -> Avoidance:
        return Avoidance()

    def take(self, seat: Seat) -> Launch:
        _, where, variables, _ = seat
        index, attempt = self._pending.popleft()
        number = self._first_number + index
        config = self._compose(self._overrides[index])
        with open_dict(config):
            config.hydra.job.id, config.hydra.job.num = str(number), number
        self._keep_to_the_lease(config.hydra.job, variables)
        self._say(
            f"#{number} runs on {where}: {' '.join(filter_overrides(self._overrides[index]))}"
        )
        given, result = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        given.write(self._handover.describe_job(config, variables))
        given.seek(0)
        descriptors = given.fileno(), result.fileno()
        words = self._handover.command(*descriptors)
        begun, environment = (
            self._code.begin_job(number, attempt, words) if self._code else (None, None)
        )
        if begun and begun.remark:
            self._warn(begun.remark)

        def put_back(next_attempt: int = attempt) -> None:
            given.close()
            result.close()
            self._pending.appendleft((index, next_attempt))

        def on_end(outcome: Outcome) -> None:
            if begun:
                if changed := begun.end(not outcome.status).code.changed:
                    self._warn(f"#{number} has read {some_of(changed)} as it is, not as it was")
                begun.clean_up(is_last=outcome.ending != PREEMPTED)
            if outcome.ending == PREEMPTED:
                self._say(f"#{number} was {outcome.why}, and will run again")
                put_back(attempt + 1)
            else:
                self._collect(index, given, result, outcome)

        spawn = functools.partial(OwnChild, descriptors)
        return Launch(number, attempt, words, on_end, put_back, spawn, environment)

    def _keep_to_the_lease(self, job: DictConfig, variables: Mapping[str, str]) -> None:
        """Give the lease's values to those of its variables that Hydra would set in the job."""
        for name in variables:
            if name in job.env_set:  # Hydra has put the copied ones there too
                key = "env_copy" if name in job.env_copy else "env_set"
                self._warn(
                    f"hydra.job.{key} has no effect on {name}, which each job's lease sets; "
                    "to choose cards, give hydra.launcher.devices"
                )
                job.env_set[name] = variables[name]

    def _collect(self, index: int, given: IO[bytes], result: IO[bytes], outcome: Outcome) -> None:
        overrides, number = self._overrides[index], self._first_number + index
        with given, result:
            try:
                result.seek(0)
                job, trace = pickle.load(result)
                if trace:
                    job._return_value.__cause__ = TrialTraceback(f"\n{trace}")
            except Exception as error:
                job = JobReturn(overrides=list(overrides), status=JobStatus.FAILED)
                job.return_value = AdmitError(f"job #{number} {_why_no_result(outcome, error)}")
        if job.status == JobStatus.FAILED:
            # Hydra raises only the first failure, and only once the whole batch has run.
            self._say(f"#{number} failed: {job._return_value!r}")
        self.returns[index] = job


def _why_no_result(outcome: Outcome, error: Exception) -> str:
    if outcome.why:
        return f"was ended: {outcome.why}"
    if outcome.status < 0:
        return f"was killed by signal {-outcome.status}"
    if isinstance(error, EOFError):
        return f"exited with status {outcome.status} before it returned"
    return f"returned a value that can't be unpickled: {error}"
