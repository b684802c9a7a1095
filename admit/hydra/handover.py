"""The two ways in which the task function gets to a job's process."""

import contextlib
import copy
import pickle
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import cloudpickle
from hydra.core.singleton import Singleton
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig
from omegaconf.basecontainer import BaseContainer

from admit import release
from admit.errors import BadRequest
from admit.hydra.job import pickled
from admit.hydra.program import Program, interpreter, is_under_hydras_main
from admit.hydra.ranks import AsSingleRun


class Handover(Protocol):
    def begin_batch(self) -> None:
        """Note what the jobs of a batch have in common, before any lease is taken."""

    def describe_job(self, config: DictConfig, variables: Mapping[str, str]) -> bytes:
        """What a job's process reads. `variables` are those of its lease."""

    def command(self, given: int, result: int) -> list[str]:
        """The command that reads a job from one descriptor, and writes its result to the other."""


class ByRestart:
    """Each job runs the user's program again, as far as its call of the task. See `restart`."""

    def __init__(
        self, program: Program, context: HydraContext, multirun_config: DictConfig
    ) -> None:
        self._program, self._context = program, context
        self._multirun_config = multirun_config

    def begin_batch(self) -> None:
        # A callback's `on_multirun_start` may have set up either, and no job runs that again.
        self._shared = {
            "context": pickled({**vars(self._context), "config_loader": None, "callbacks": None}),
            "multirun_config": pickled(self._multirun_config),
            "callbacks": [_pickled_or_none(each) for each in self._context.callbacks.callbacks],
            "resolvers": {
                name: data
                for name, resolver in BaseContainer._resolvers.items()
                if (data := _pickled_or_none(resolver))
            },
        }

    def describe_job(self, config: DictConfig, variables: Mapping[str, str]) -> bytes:
        # Only plain data, since it is read before the program has defined or imported anything.
        return pickle.dumps(
            {
                **self._shared,
                "program": vars(self._program),
                "lease": dict(variables),
                "config": pickled(config),
            }
        )

    def command(self, given: int, result: int) -> list[str]:
        # The program's name is only for people who read `ps`.
        label = self._program.module or self._program.argv[0]
        return [*interpreter(), "-c", _boot("restart"), str(given), str(result), label]


class ByPickle:
    """Each job unpickles the task function, and Hydra's state. See `pickled.py`."""

    def __init__(self, context: HydraContext, task_function: TaskFunction) -> None:
        callbacks = copy.copy(context.callbacks)
        if is_under_hydras_main(task_function):
            callbacks.callbacks = [AsSingleRun(), *callbacks.callbacks]
        self._context, self._task = replace(context, callbacks=callbacks), task_function

    def begin_batch(self) -> None:
        try:
            application = cloudpickle.dumps((self._context, self._task, Singleton.get_state()))
        except Exception as error:
            raise BadRequest(
                f"the task can't be pickled ({error})",
                "make that object inside the task, or run the multirun as a script of its own",
            ) from None
        self._shared: bytes = pickle.dumps((sys.path, sys.argv)) + application

    def describe_job(self, config: DictConfig, variables: Mapping[str, str]) -> bytes:
        return self._shared + bytes(cloudpickle.dumps(config))

    def command(self, given: int, result: int) -> list[str]:
        return [*interpreter(), "-c", _boot("pickled"), str(given), str(result)]


def _boot(module: str) -> str:
    """The code that runs a module's `main` from this release, whatever is installed by then.

    It leaves the path as it was, and no name in `__main__`, where the user's program is to run.
    """
    load = f"import sys; own = sys.path[:]; sys.path[:0] = {release.import_path()!a}; import admit"
    load += "; sys.path[:] = own"
    if sys.flags.ignore_environment:  # and so PYTHONPATH, by which the hook is started
        hook = "os.getenv('PYTHONPATH', '').partition(':')[0] + '/sitecustomize.py'"
        load += f"; import os, runpy; 'ADMIT_CODE' in os.environ and runpy.run_path({hook})"
    return f"exec({load!a}, {{}}); __import__('admit.hydra.{module}', fromlist=['main']).main()"


def _pickled_or_none(value: Any) -> bytes | None:
    with contextlib.suppress(Exception):
        return pickled(value)
    return None
