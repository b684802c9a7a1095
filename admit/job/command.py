"""Finding and starting a command as a shell would."""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from admit.errors import CommandError, Shortage
from admit.util.spawning import spawn
from admit.util.text import quoted

if TYPE_CHECKING:
    import subprocess

NOT_EXECUTABLE, NOT_FOUND = 126, 127


class Command:
    """A command line. It is checked when it is made, so a slip is found before a long wait.

    It is looked for as it would be with this `environment` and in this `folder`: by default, ours.
    `programs` are as `find_programs` gave them earlier. Each must still be there, and is preferred.
    """

    def __init__(
        self,
        words: Sequence[str],
        environment: Mapping[str, str] | None = None,
        folder: str = "",
        programs: Sequence[str] = (),
    ) -> None:
        self.words = list(words)
        require_programs(programs)
        own = (path for path in programs if os.path.basename(path) == self.words[0])
        self.path = next(own, None) or _find(self.words[0], os.get_exec_path(environment), folder)
        _check_interpreter(self.path)

    def start(self, environment: Mapping[str, str], **options: Any) -> "subprocess.Popen[bytes]":
        """Start it, or raise CommandError or Shortage. `options` are Popen's."""
        try:
            try:
                return spawn(self.words, executable=self.path, env=environment, **options)
            except OSError as error:
                if error.errno != errno.ENOEXEC or _is_binary(self.path):
                    raise
                script = ["/bin/sh", self.path, *self.words[1:]]  # a script with no #! line
                return spawn(script, env=environment, **options)
        except OSError as error:
            Shortage.raise_if(error, f"start {quoted(self.words[0])}")
            status = NOT_FOUND if error.errno == errno.ENOENT else NOT_EXECUTABLE
            cause = f"can't start {quoted(self.words[0])}: {error.strerror}"
            raise CommandError(cause, "check that it runs here", status) from None


def find_programs(names: Iterable[str], environment: Mapping[str, str]) -> tuple[str, ...]:
    """Where a shell finds those of these programs that it looks for in PATH."""
    folders = os.get_exec_path(environment)
    paths = (_first_program(_paths_for(name, folders)) for name in names if "/" not in name)
    return tuple(dict.fromkeys(path for path in paths if path and os.path.isabs(path)))


def require_programs(paths: Iterable[str]) -> None:
    """Raise if one has gone, since another program of its name may well be further along PATH."""
    for path in paths:
        if not os.access(path, os.X_OK):
            raise CommandError(
                f"there is no {path}, which {os.path.basename(path)} meant at submission",
                "install that environment at the same path",
                NOT_FOUND,
            )


def original_environment() -> dict[str, str]:
    """This process's environment, less the LC_CTYPE that Python adds under the C locale."""
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") not in ("C.UTF-8", "C.utf8", "UTF-8"):
        return environment
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = file.read().split(b"\0")
    except OSError:
        return environment
    del environment["LC_CTYPE"]
    for entry in entries:
        if entry.startswith(b"LC_CTYPE="):
            environment["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return environment


def _paths_for(name: str, search_path: Sequence[str], start: str = "") -> Iterator[str]:
    """What is there of that name, in the order in which a shell tries it."""
    folders = [""] if "/" in name else [folder or "." for folder in search_path]
    return filter(os.path.exists, (os.path.join(start, folder, name) for folder in folders))


def _first_program(paths: Iterable[str]) -> str | None:
    return next((p for p in paths if os.access(p, os.X_OK) and not os.path.isdir(p)), None)


def _find(name: str, search_path: Sequence[str], start: str) -> str:
    present = list(_paths_for(name, search_path, start))
    if found := _first_program(present):
        return found
    if files := [path for path in present if not os.path.isdir(path)]:
        raise CommandError(
            f"{quoted(files[0])} is not executable", "chmod +x it, or name its interpreter"
        )
    if present and "/" in name:
        raise CommandError(f"{quoted(name)} is a folder", "name a program")
    fix = "check its spelling and your PATH"
    if " " in name.strip():
        fix = "leave the quotes off, or run it through a shell: sh -c '...'"
    elif "=" in name:
        fix = f"put `env` before it, as in: env {name.partition('=')[0]}=... COMMAND"
    elif os.path.isfile(os.path.join(start, name)):
        fix = "put its interpreter or ./ before it"
    raise CommandError(f"command not found: {quoted(name)}", fix, NOT_FOUND)


def _beginning(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(256)
    except OSError:  # it may be executable and not readable
        return b""


def _is_binary(path: str) -> bool:
    return b"\0" in _beginning(path).partition(b"\n")[0]


def _check_interpreter(path: str) -> None:
    line = _beginning(path).partition(b"\n")[0]
    if not line.startswith(b"#!") or not (words := line[2:].replace(b"\t", b" ").split(b" ")):
        return
    interpreter = os.fsdecode(next(filter(None, words), b"/bin/sh"))
    if not os.path.exists(interpreter):
        fix = "save it with Unix line endings" if line.endswith(b"\r") else "correct its first line"
        cause = f"{quoted(path)} needs {quoted(interpreter)}, which is not there"
        raise CommandError(cause, fix, NOT_FOUND)
