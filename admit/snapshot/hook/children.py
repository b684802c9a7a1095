"""Opening a window for as long as a program that a Python has started may write code."""

from __future__ import annotations

import _posixsubprocess
import atexit
import os
import time

from . import ledger as records
from . import programs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from .replacing import Replacements
    from .view import View

_MOST_SECONDS = 1.0
"""Once a process has spent this long on looking at files, its window stays open."""
_FOLDER = os.path.dirname(os.path.dirname(__file__))
_PLACES_OF_VARIABLES = {"fork_exec": 5, "posix_spawn": 2, "posix_spawnp": 2, "execve": 2}
_ADMITS_OWN = "; import admit.", "gpu-lease-stand-in"


def pause_the_shell(view: View) -> None:
    """Close the window of the job's shell while that waits for this Python."""
    if view.ledger.shell_waits_for != "":
        return
    pid = os.getpid()

    def resume() -> None:
        if os.getpid() == pid:
            view.look(records.OPENED + records.SHELL, records.SHELL_WAITS)

    view.look(records.CLOSED + records.SHELL, f"{records.SHELL_WAITS}{pid}")
    atexit.register(resume)


class Children:
    def __init__(self, view: View) -> None:
        self._view, self._seconds = view, 0.0
        self._windows: dict[int, str] = {}
        self._stays_open = False

    def watch(self, replace: Replacements) -> None:
        def starting(real: Any, describe: Callable[..., tuple[Any, Any, Any]]) -> None:
            def start(*given: Any, **named: Any) -> Any:
                arguments, variables, folder = describe(*given, **named)
                place = _PLACES_OF_VARIABLES.get(real.__name__, len(given))
                if place < len(given) and (mended := _with_hook(variables)):
                    as_list = [os.fsencode(f"{key}={value}") for key, value in mended.items()]
                    variables, new = mended, as_list if real.__name__ == "fork_exec" else mended
                    given = (*given[:place], new, *given[place + 1 :])
                window = self._before(arguments, variables, folder)
                try:
                    result = real(*given, **named)
                except OSError:
                    self._close(window)
                    raise
                if real.__name__ == "system":
                    self._close(window)
                elif window:
                    self._windows[result] = window
                return result

            replace.function(real, start)

        def waitpid(pid: int, options: int, real: Any = os.waitpid) -> Any:
            ended, status = result = real(pid, options)
            if ended in self._windows and not os.WIFSTOPPED(status):
                self._close(self._windows.pop(ended, None))
            return result

        def of_fork_exec(*given: Any) -> tuple[Any, Any, Any]:
            pairs = (os.fsdecode(text).partition("=")[::2] for text in given[5] or ())
            return given[0], os.environ if given[5] is None else dict(pairs), given[4]

        def of_exec(path: Any, argv: Any, env: Any = None, **_: Any) -> tuple[Any, Any, Any]:
            if env is None:
                return argv, os.environ, None
            return argv, {os.fsdecode(key): os.fsdecode(env[key]) for key in env}, None

        starting(_posixsubprocess.fork_exec, of_fork_exec)
        starting(os.system, lambda command: (["sh", "-c", command], os.environ, None))
        for real in (os.posix_spawn, os.posix_spawnp, os.execv, os.execve):
            starting(real, of_exec)
        replace.function(os.waitpid, waitpid)

    def _before(self, arguments: Any, variables: Any, folder: Any) -> str | None:
        """Note what a command will read. If it may write, open a window and return that."""
        words, view = [os.fsdecode(word) for word in arguments or ()], self._view
        if not words or any(own in word for word in words for own in _ADMITS_OWN):
            return None
        has_hook = "ADMIT_CODE" in variables and not _with_hook(variables)
        text = words[2] if words[0].endswith("sh") and words[1:2] == ["-c"] and words[2:] else ""
        may_write = False
        for command in _commands_in(text) if text else [words]:
            if _runs_python(command):
                if has_hook and not programs.ignores_the_hook(command[1:]):
                    continue
                view.note_read_by_another(name for name in view.files if name.endswith(".py"))
            elif os.path.basename(command[0]) in programs.BUILDERS:
                built = (*programs.COMPILED, "Makefile", "CMakeLists.txt")
                view.note_read_by_another(name for name in view.files if name.endswith(built))
            elif programs.chooses_the_code(command):
                view.ledger.note(records.WROTE, "")
            if os.path.basename(command[0]) not in programs.OPEN_NO_FILE:
                view.note_read_by_another(self._named_by(command, os.fsdecode(folder or ".")))
            may_write = may_write or not programs.writes_no_code(command)
        text = text.replace(">&", "").replace(">/dev/null", "").replace("> /dev/null", "")
        if self._stays_open or not (may_write or any(sign in text for sign in ">`(")):
            return None
        self._look(records.OPENED + (window := os.urandom(4).hex()))
        self._stays_open = self._seconds > _MOST_SECONDS or "&" in text.replace("&&", "")
        return None if self._stays_open else window

    def _named_by(self, command: Sequence[str], folder: str) -> list[str]:
        view, paths = self._view, (word.rpartition("=")[2].lstrip("<") for word in command)
        likely = (path for path in paths if os.path.basename(path) in view.last_parts)
        names = (view.name_of(os.path.join(folder, path)) for path in likely)
        return [name for name in names if name and name in view.files]

    def _close(self, window: str | None) -> None:
        if window:
            self._look(records.CLOSED + window)

    def _look(self, record: str) -> None:
        began = time.monotonic()
        self._view.look(record)
        self._seconds += time.monotonic() - began


def _with_hook(variables: Mapping[str, str]) -> dict[str, str] | None:
    """A child's variables with the hook put back, if the program has set PYTHONPATH anew."""
    path = variables.get("PYTHONPATH", "")
    if "ADMIT_CODE" not in variables or _FOLDER in path:
        return None
    return {**variables, "PYTHONPATH": f"{_FOLDER}:{path}" if path else _FOLDER}


def _commands_in(text: str) -> list[list[str]]:
    """Roughly, the commands in some shell. A misreading makes one unknown, which opens a window."""
    lines = text.replace(">&", ">").translate(str.maketrans(";&|'\"", "\n\n\n  ")).splitlines()
    return [line.split() for line in lines if line.strip()]


def _runs_python(command: Sequence[str]) -> bool:
    if programs.is_python(command[0]):
        return True
    for folder in [""] if "/" in command[0] else os.get_exec_path():
        try:
            with records.real_open(os.path.join(folder, command[0]), "rb") as file:
                return programs.is_python_script(file.read(1024))
        except (OSError, ValueError):
            continue
    return False
