"""The work of the Hydra launcher: a batch of jobs, each in a fresh process with its own lease."""

import logging
import pickle
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import cloudpickle
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, configure_log, filter_overrides, setup_globals
from hydra.errors import CompactHydraException
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, open_dict

from admit.errors import AdmitError, BadRequest
from admit.job.detached import Outcome
from admit.job.dispatcher import Dispatcher
from admit.job.trial_source import Launch
from admit.machine.machine import Machine
from admit.model.claim import PREEMPTED
from admit.model.request import Request, parse_request
from admit.settings import load_settings
from admit.sweep.hydra_trial import BOOT, TrialTraceback
from admit.util.speech import speaker
from admit.util.text import Say, counted, printable, say_nothing

_NEED_UNITS = "min_mem", "share", "max_used", "max_wait", "time_limit", "idle_timeout", "kill_after"


class LaunchError(AdmitError, CompactHydraException):
    """Hydra prints one of these as a line, with no traceback."""


def launch(
    hydra_context: HydraContext,
    task_function: TaskFunction,
    config: DictConfig,
    options: Mapping[str, Any],
    job_overrides: Sequence[Sequence[str]],
    first_number: int,
) -> list[JobReturn]:
    setup_globals()
    configure_log(config.hydra.hydra_logging, config.hydra.verbose)
    say = say_nothing if options["quiet"] else _log
    try:
        request = _request_from(options)
        machine = Machine(load_settings(say), say, keep_helper=True)
    except AdmitError as error:
        raise LaunchError(f"admit: {error.cause}", error.fix) from None
    machine.warm_up()
    Path(str(config.hydra.sweep.dir)).mkdir(parents=True, exist_ok=True)
    say(f"launching {counted(len(job_overrides), 'job')}, each with {request.wants()}")
    batch = _Batch(hydra_context, task_function, config, job_overrides, first_number, say)
    dispatcher = Dispatcher(machine, request, batch, options["parallel"])
    with machine:
        result = dispatcher.run()
    if result.signal:
        signal.raise_signal(result.signal)  # now for the program's own handler
        raise LaunchError(f"admit: the jobs were stopped by signal {result.signal}")
    if isinstance(result.error, AdmitError):
        raise LaunchError(f"admit: {result.error.cause}", result.error.fix) from None
    if result.error:
        raise result.error
    return [batch.returns[index] for index in range(len(job_overrides))]


def _request_from(options: Mapping[str, Any]) -> Request:
    if options["parallel"] is not None and options["parallel"] < 1:
        raise BadRequest("hydra.launcher.parallel would run nothing", "give 1 or more")
    # They come from a command line, where `share=10` is far more likely a slip than ten bytes.
    keywords = {
        key: str(value) if key in _NEED_UNITS and value is not None else value
        for key, value in options.items()
        if key not in ("parallel", "quiet")
    }
    return parse_request(lambda key: f"hydra.launcher.{key}", **keywords)


class _Batch:
    """One multirun's jobs as a `TrialSource`. Each job's own thread stores its result."""

    def __init__(
        self,
        hydra_context: HydraContext,
        task_function: TaskFunction,
        config: DictConfig,
        job_overrides: Sequence[Sequence[str]],
        first_number: int,
        say: Say,
    ) -> None:
        self._loader, self._config = hydra_context.config_loader, config
        self._overrides, self._first_number, self._say = job_overrides, first_number, say
        application = hydra_context, task_function, Singleton.get_state()
        self._application = pickle.dumps((sys.path, sys.argv)) + cloudpickle.dumps(application)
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

    def take(self, token: str, where: str, variables: Mapping[str, str]) -> Launch:
        index, attempt = self._pending.popleft()
        number = self._first_number + index
        config = self._loader.load_sweep_config(self._config, list(self._overrides[index]))
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = number
        self._say(
            f"#{number} runs on {where}: {' '.join(filter_overrides(self._overrides[index]))}"
        )
        given, result = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        given.write(self._application + cloudpickle.dumps(config))
        given.seek(0)
        descriptors = given.fileno(), result.fileno()
        words = [sys.executable, "-c", BOOT, *map(str, descriptors)]

        def put_back(next_attempt: int = attempt) -> None:
            given.close()
            result.close()
            self._pending.appendleft((index, next_attempt))

        def on_end(outcome: Outcome) -> None:
            if outcome.ending == PREEMPTED:
                self._say(f"#{number} was {outcome.why}, and will run again")
                put_back(attempt + 1)
            else:
                self._collect(index, given, result, outcome)

        return Launch(number, attempt, words, on_end, put_back, descriptors=descriptors)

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


def _log(message: str) -> None:
    speaker.speak(lambda: logging.getLogger("admit").info("admit: %s", printable(message)))
