"""A job's process, which runs the user's program again.

The program gets the multirun's own arguments, so its top level does what it did the first time.
When it calls the task, Hydra runs the one job in place of a multirun, and the process exits.
"""

import contextlib
import importlib.util
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from typing import Any, NoReturn

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.types import HydraContext, TaskFunction
from hydra.utils import instantiate
from omegaconf.basecontainer import BaseContainer

from admit.hydra.job import run_and_exit
from admit.hydra.program import Program, name_of_task
from admit.hydra.ranks import AsSingleRun
from admit.hydra.top_level import (
    helpers_ended_at_exit,
    lease_protected,
    protect_spawned_workers,
)
from admit.util.text import printable


def main() -> None:
    """Run one job. The arguments are two descriptors: the job to read, and its result's file."""
    given, result = map(int, sys.argv[1:3])
    os.set_inheritable(result, False)
    with open(given, "rb") as file:
        job = pickle.load(file)
    program = Program(**job["program"])
    with contextlib.ExitStack() as top_level:
        overruled = top_level.enter_context(lease_protected(job["lease"]))
        top_level.enter_context(helpers_ended_at_exit())

        def run(hydra: Hydra, task_function: TaskFunction) -> NoReturn:
            top_level.close()
            _run_job(job, hydra, task_function, overruled, result)

        top_level.enter_context(_hydra_diverted(program.task, run))
        _run_as_main(program)
    _refuse(program.task)


def _run_as_main(program: Program) -> None:
    """Run the program in `__main__`, set up as Python would have set it up."""
    os.chdir(program.folder)
    sys.argv[:] = program.argv
    if sys.path[:1] == [""]:  # not under `-I` or `-P`
        script_folder = os.path.dirname(os.path.realpath(program.file))
        sys.path[0] = os.getcwd() if program.module else script_folder
    loader = SourceFileLoader(program.module or "__main__", program.file)
    namespace = vars(sys.modules["__main__"])
    namespace.update(__file__=program.file, __loader__=loader, __cached__=None)
    if program.module:
        package = program.module.rpartition(".")[0]
        if package:
            importlib.import_module(package)
        spec = importlib.util.spec_from_file_location(program.module, program.file, loader=loader)
        namespace.update(__spec__=spec, __package__=package)
    exec(loader.source_to_code(loader.get_data(program.file), program.file), namespace)


@contextlib.contextmanager
def _hydra_diverted(task: str, run: Callable[[Hydra, TaskFunction], NoReturn]) -> Iterator[None]:
    """Within the block, Hydra passes the task of this name to `run`.

    It has no hook that comes before a multirun's callbacks and its sweeper. Single runs are
    diverted too, since `hydra.mode` may have been edited out of the config.
    """
    usual_run, usual_multirun = Hydra.run, Hydra.multirun

    def single_run(hydra: Hydra, *, task_function: TaskFunction, **rest: Any) -> Any:
        if name_of_task(task_function) == task:
            run(hydra, task_function)
        return usual_run(hydra, task_function=task_function, **rest)

    def multirun(hydra: Hydra, *, task_function: TaskFunction, **rest: Any) -> NoReturn:
        if name_of_task(task_function) == task:
            run(hydra, task_function)
        _refuse(task)  # a multirun in each job would never end

    Hydra.run, Hydra.multirun = single_run, multirun  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Hydra.run, Hydra.multirun = usual_run, usual_multirun  # type: ignore[method-assign]


def _run_job(
    job: Mapping[str, Any],
    hydra: Hydra,
    task_function: TaskFunction,
    overruled: set[str],
    result: int,
) -> NoReturn:
    for name, resolver in job["resolvers"].items():
        if name not in BaseContainer._resolvers:
            BaseContainer._resolvers[name] = pickle.loads(resolver)
    config = pickle.loads(job["config"])
    os.chdir(config.hydra.runtime.cwd)
    if overruled:
        protect_spawned_workers(job["lease"])
    for name in sorted(overruled):
        _say(f"the script sets {name}, and this job and its workers keep the lease's value")
        config.hydra.job.env_set[name] = job["lease"][name]  # for ranks, which run the script too
    own = {"config_loader": hydra.config_loader, "callbacks": _callbacks(job)}
    context = HydraContext(**pickle.loads(job["context"]) | own)  # Hydra 1.4's has more fields
    run_and_exit(context, task_function, config, result)


def _callbacks(job: Mapping[str, Any]) -> Callbacks:
    """Ours, and copies of the multirun's. One that could not be copied is made anew."""
    callbacks = Callbacks()
    callbacks.callbacks.append(AsSingleRun())
    for index, data in enumerate(job["callbacks"]):
        try:
            callbacks.callbacks.append(pickle.loads(data))
        except Exception:
            configs = pickle.loads(job["multirun_config"]).hydra.callbacks
            callbacks.callbacks.append(instantiate(list(configs.values())[index]))
    return callbacks


def _refuse(task: str) -> NoReturn:
    _say(
        f"started again for a job, the script did not call {task}; "
        "if it can run only once, give hydra.launcher.restart=false"
    )
    sys.exit(1)


def _say(message: str) -> None:
    print(f"admit: {printable(message)}", file=sys.stderr, flush=True)
