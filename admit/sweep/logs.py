"""A log for each attempt, with its stdout and stderr.

They are in `logs` in the sweep's folder. Each `--log-dir` has a link there, `logs.HASH`, by which
`admit logs` finds it.
"""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from admit.errors import ConfigError
from admit.model.sweep import Attempt
from admit.settings import Settings
from admit.sweep.state.journal import sweep_folder

_TAIL_BYTES, _TAIL_LINES = 4096, 5
_LONGEST_LINE = 300


@dataclass(frozen=True)
class Tail:
    """The last lines of an attempt's log."""

    path: str
    """Only the file's name, if it was not found."""
    lines: tuple[str, ...] = ()
    is_here: bool = False


class Logs:
    """One sweep's logs, as far as this machine has them."""

    def __init__(self, settings: Settings, name: str, total: int) -> None:
        self._home = sweep_folder(settings, name)
        self.folder = self._home / "logs"
        """Where new ones go."""
        self._width = len(str(total - 1))

    def write_in(self, log_dir: Path | None) -> None:
        """Make the folder for new logs ready: this one, or the default."""
        self.folder = (log_dir or self.folder).expanduser().absolute()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error.strerror) from None
        if not os.access(self.folder, os.W_OK | os.X_OK):
            raise self._unusable("Permission denied")
        if log_dir:
            digest = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:12]
            with contextlib.suppress(OSError):  # it is there from an earlier run
                (self._home / f"logs.{digest}").symlink_to(self.folder)

    def open(self, attempt: Attempt) -> BinaryIO:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            return (self.folder / self._file_name(attempt)).open("ab", buffering=0)
        except OSError as error:
            raise self._unusable(error.strerror) from None

    def find(self, attempt: Attempt) -> Path | None:
        links = (link.readlink() for link in self._home.glob("logs.*") if link.is_symlink())
        folders = self.folder, self._home / "logs", *links
        paths = (folder / self._file_name(attempt) for folder in folders)
        return next(filter(os.path.exists, paths), None)

    def tail(self, attempt: Attempt) -> Tail:
        if path := self.find(attempt):
            with contextlib.suppress(OSError), path.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                return Tail(str(path), _last_lines(file.read(_TAIL_BYTES)), is_here=True)
        return Tail(self._file_name(attempt))

    def _file_name(self, attempt: Attempt) -> str:
        """It has the lease's id, so no other attempt ever overwrites that log."""
        return f"{attempt.trial:0{self._width}}.{attempt.number}.{attempt.token}.log"

    def _unusable(self, cause: str | None) -> ConfigError:
        return ConfigError(f"can't write logs in {self.folder}: {cause}", "give another --log-dir")


def _last_lines(data: bytes) -> tuple[str, ...]:
    text = data.decode(errors="replace")
    # Of a progress bar that redraws its line, only the last drawing counts.
    lines = (line.rstrip().rpartition("\r")[2].expandtabs() for line in text.split("\n"))
    return tuple(line[:_LONGEST_LINE] for line in lines if line)[-_TAIL_LINES:]
