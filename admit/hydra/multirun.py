"""One multirun, for which a sweeper may launch many batches of jobs."""

import contextlib
import logging
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, configure_log, setup_globals
from hydra.errors import CompactHydraException
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from admit.admission.environment import project_meant
from admit.dispatch.dispatcher import Dispatcher
from admit.errors import AdmitError, BadRequest
from admit.hydra.batch import Batch
from admit.hydra.code import MultirunCode
from admit.hydra.handover import ByPickle, ByRestart, Handover
from admit.hydra.program import CannotRestart, find_program
from admit.machine.machine import Machine
from admit.model.request import Request, parse_request
from admit.settings import load_settings
from admit.util.speech import speaker
from admit.util.text import counted, printable, say_nothing

_NEED_UNITS = "min_mem", "share", "max_used", "max_wait", "time_limit", "idle_timeout", "kill_after"
_LAUNCHERS_OWN = "parallel", "quiet", "restart", "live"


class LaunchError(AdmitError, CompactHydraException):
    """Hydra prints one of these as a line, with no traceback."""


class Multirun:
    _is_first = True
    """A restarted program stops at its first multirun, so it can't serve the jobs of a second."""

    def __init__(
        self,
        hydra_context: HydraContext,
        task_function: TaskFunction,
        config: DictConfig,
        options: Mapping[str, Any],
        tidy_code: Callable[[Machine], None],
    ) -> None:
        self._context, self._task, self._config = hydra_context, task_function, config
        self._options, self._tidy_code = options, tidy_code
        self._say = say_nothing if options["quiet"] else _log
        self._warnings: set[str] = set()
        self._handover: Handover | None = None
        self._code: MultirunCode | None = None

    def launch(self, job_overrides: Sequence[Sequence[str]], first_number: int) -> list[JobReturn]:
        setup_globals()
        configure_log(self._config.hydra.hydra_logging, self._config.hydra.verbose)
        try:
            return self._run_batch(job_overrides, first_number)
        except AdmitError as error:
            raise LaunchError(f"admit: {error.cause}", error.fix) from None

    def _run_batch(
        self, job_overrides: Sequence[Sequence[str]], first_number: int
    ) -> list[JobReturn]:
        request, say = _request_from(self._options), self._say
        with Machine(load_settings(say), say, keep_helper=True) as machine:
            machine.warm_up()
            Path(str(self._config.hydra.sweep.dir)).mkdir(parents=True, exist_ok=True)
            self._handover = self._handover or self._choose_handover()
            self._handover.begin_batch()
            say(f"launching {counted(len(job_overrides), 'job')}, each with {request.wants()}")
            if not self._options["live"]:
                self._code = self._code or MultirunCode(machine.settings)
                self._tidy_code(machine)
            terms = job_overrides, first_number, say, self._warn
            batch = Batch(self._compose, self._handover, self._code, *terms)
            parallel, no_nest = self._options["parallel"], "hydra.launcher.no_nest=true"
            with self._code.leading_this_process() if self._code else contextlib.nullcontext():
                result = Dispatcher(machine, request, batch, parallel, no_nest).run()
        if result.signal:
            signal.raise_signal(result.signal)  # now for the program's own handler
            raise AdmitError(f"the jobs were stopped by signal {result.signal}")
        if result.error:
            raise result.error
        return [batch.returns[index] for index in range(len(job_overrides))]

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        return self._context.config_loader.load_sweep_config(self._config, list(overrides))

    def _choose_handover(self) -> Handover:
        is_first, Multirun._is_first = Multirun._is_first, False
        if self._options["restart"]:
            try:
                program = find_program(self._task)
                if not is_first:
                    raise CannotRestart("this is not the program's first multirun")
                return ByRestart(program, self._context, self._config)
            except CannotRestart as why:
                self._say(f"the task goes to its jobs by pickle, because {why}")
        return ByPickle(self._context, self._task)

    def _warn(self, message: str) -> None:
        """Log a warning, even if `quiet`, but only once: each job may give cause for it."""
        if message not in self._warnings:
            self._warnings.add(message)
            _log(message, logging.WARNING)


def _request_from(options: Mapping[str, Any]) -> Request:
    if options["parallel"] is not None and options["parallel"] < 1:
        raise BadRequest("hydra.launcher.parallel would run nothing", "give 1 or more")
    # They come from a command line, where `share=10` is far more likely a slip than ten bytes.
    keywords = {
        key: str(value) if key in _NEED_UNITS and value is not None else value
        for key, value in options.items()
        if key not in _LAUNCHERS_OWN
    }
    keywords["project"] = project_meant(keywords.get("project"))
    return parse_request(lambda key: f"hydra.launcher.{key}", **keywords)


def _log(message: str, level: int = logging.INFO) -> None:
    speaker.speak(lambda: logging.getLogger("admit").log(level, "admit: %s", printable(message)))
