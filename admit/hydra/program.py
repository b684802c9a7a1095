"""Finding out which program began a multirun, and whether it can be started again."""

import getopt
import inspect
import itertools
import os
import sys
import sysconfig
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from hydra.types import TaskFunction

# These stand between a command and the user's function, and do nothing but call it.
_STARTERS = "runpy", "importlib", "click", "typer", "fire", "absl", "_admit_snapshot"
# Started again, these would run every test.
_TEST_RUNNERS = "_pytest", "unittest"
_PYTHONS_OPTIONS = "bBc:dEhiIm:OPqRsStuvVW:xX:", ["check-hash-based-pycs="]


class CannotRestart(Exception):
    """Its message says why."""


@dataclass(frozen=True)
class Program:
    file: str
    module: str | None
    """Its name, if it was started with `python -m`."""
    argv: list[str]
    """As it was typed: the program may have changed `sys.argv` since."""
    folder: str
    """Where it was started: it may have left since."""
    task: str


def find_program(task_function: TaskFunction) -> Program:
    """The program that has called `@hydra.main` on this task. Raises CannotRestart."""
    stack = _stack()
    if any(_package_of(frame.f_globals) in _TEST_RUNNERS for frame in stack):
        raise CannotRestart("it runs in a test")
    if not is_under_hydras_main(task_function):
        raise CannotRestart("@hydra.main did not start it")
    main, task = sys.modules["__main__"], name_of_task(task_function)
    file, module = getattr(main, "__file__", ""), _name_in_spec(vars(main))
    outermost, *inner = (frame for frame in stack if _package_of(frame.f_globals) not in _STARTERS)
    # Debuggers and profilers pass their script off as `__main__`.
    if not os.path.isfile(file) or outermost.f_code.co_filename != file or module == "__main__":
        raise CannotRestart("Python did not start its script directly")
    # A console script has no suffix, and is only as much the user's as what it calls.
    first = outermost if file.endswith(".py") else inner[0]
    tasks_package = _package_of(getattr(inspect.unwrap(task_function), "__globals__", {}))
    package = _package_of(first.f_globals)
    if is_installed(first.f_code.co_filename) and package not in ("hydra", tasks_package):
        raise CannotRestart(f"it runs inside {first.f_code.co_filename}")
    words = _split_command_line()[1]
    if module:
        return Program(file, module, [file, *words], _folder_of_module(), task)
    return Program(file, None, words, _folder_of_script(file, words[0]), task)


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python or to an installed package. An editable one is not."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return in_packages or path.startswith(f"{sysconfig.get_path('stdlib')}/")


def is_under_hydras_main(task_function: TaskFunction) -> bool:
    """Whether `@hydra.main` on this task is a caller, so that `sys.argv` is Hydra's."""
    frames = (frame for frame in _stack() if frame.f_globals.get("__name__") == "hydra.main")
    return any(frame.f_locals.get("task_function") is task_function for frame in frames)


def name_of_task(task_function: TaskFunction) -> str:
    """A name by which a restarted program's task is known to be the same."""
    task = inspect.unwrap(task_function)
    named = task if hasattr(task, "__qualname__") else type(task)
    return f"{named.__module__}.{named.__qualname__}"


def interpreter() -> list[str]:
    """This Python, with the options that it was given, such as `-u` and `-O`."""
    return [sys.executable, *_split_command_line()[0]]


def _split_command_line() -> tuple[list[str], list[str]]:
    """Python's own options, and what follows them and any `-m MODULE` or `-c CODE`."""
    words, kept = sys.orig_argv[1:], []
    for length in range(1, len(words) + 1):
        try:
            options, script = getopt.getopt(words[:length], *_PYTHONS_OPTIONS)
        except getopt.GetoptError:  # the last option's value is in the next word
            continue
        kept = [
            word
            for option, value in options
            if option not in ("-c", "-m", "-i", "-x")
            for word in filter(None, (option, value))
        ]
        if script or (options and options[-1][0] in ("-c", "-m")):
            return kept, [*script, *words[length:]]
    return kept, []


def _stack() -> list[FrameType]:
    """This thread's frames, the outermost first."""
    return [frame for frame, _ in traceback.walk_stack(inspect.currentframe())][::-1]


def _package_of(namespace: Mapping[str, Any]) -> str:
    return str(_name_in_spec(namespace) or namespace.get("__name__")).partition(".")[0]


def _name_in_spec(namespace: Mapping[str, Any]) -> str | None:
    """The name that a module was imported by, even if it runs as `__main__`. A script has none."""
    return getattr(namespace.get("__spec__"), "name", None)


def _folder_of_script(file: str, typed: str) -> str:
    """Python makes `__file__` by putting the folder that it started in before what was typed."""
    if not os.path.isabs(typed) and file.endswith(f"/{typed}"):
        return file.removesuffix(typed)
    return os.getcwd()


def _folder_of_module() -> str:
    """The shell's $PWD, which `os.chdir` leaves as it was, unless it is stale.

    `python -m` puts the folder that it started in on `sys.path`, before its own library.
    """
    folder = os.path.realpath(os.environ.get("PWD", ""))
    front = itertools.takewhile(lambda entry: entry != sysconfig.get_path("stdlib"), sys.path)
    by_variable = folder in map(os.path.realpath, os.environ.get("PYTHONPATH", "/").split(":"))
    return folder if list(front).count(folder) > by_variable else os.getcwd()
