"""A log for each attempt, with its command and its output. Its result, if any, is beside it.

They are in `logs` in the sweep's folder. Each `--log-dir` has a link there, `logs.HASH`, by which
`admit logs` finds it. Only their owner can read them, since a command may hold a token.
"""

import contextlib
import errno
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from admit.errors import ConfigError
from admit.model.sweep import TrialAttempt
from admit.settings import Settings
from admit.sweep.state.journal import sweep_folder
from admit.util.files import append_privately, os_error_as
from admit.util.text import plain_lines, printable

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

    def write_in(self, log_dir: str | None) -> None:
        """Make the folder for new logs ready: this one, or the default."""
        self.folder = Path(log_dir or self.folder).expanduser().absolute()
        with self._writing():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if not os.access(self.folder, os.W_OK | os.X_OK):
                raise OSError(errno.EACCES, "Permission denied")
        if log_dir:
            digest = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:12]
            with contextlib.suppress(OSError):  # it is there from an earlier run
                (self._home / f"logs.{digest}").symlink_to(self.folder)

    def open(self, attempt: TrialAttempt, command: str) -> BinaryIO:
        """Begin an attempt's log with its command."""
        with self._writing():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            log = append_privately(self.folder / self._file_name(attempt))
        with contextlib.suppress(OSError):  # a full disk is the trial's to find
            log.write(f"$ {printable(command)}\n".encode(errors="replace"))
        return log

    def find(self, attempt: TrialAttempt, folders: Sequence[Path] = ()) -> Path | None:
        """The log, whose number has fewer zeros before it if the sweep has grown since."""
        names = dict.fromkeys(self._file_name(attempt, w) for w in range(self._width, 0, -1))
        paths = (folder / name for folder in folders or self.folders() for name in names)
        return next(filter(os.path.exists, paths), None)

    def tail(self, attempt: TrialAttempt) -> Tail:
        if path := self.find(attempt):
            with contextlib.suppress(OSError), path.open("rb") as file:
                start = max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0)
                file.seek(start)
                data = file.read(_TAIL_BYTES)
                if not start and data.startswith(b"$ "):
                    data = data.partition(b"\n")[2]
                return Tail(
                    str(path), tuple(plain_lines(data, _LONGEST_LINE)[-_TAIL_LINES:]), is_here=True
                )
        return Tail(self._file_name(attempt))

    def folders(self) -> list[Path]:
        links = (link.readlink() for link in self._home.glob("logs.*") if link.is_symlink())
        return list(dict.fromkeys([self.folder, self._home / "logs", *links]))

    def _file_name(self, attempt: TrialAttempt, width: int | None = None) -> str:
        """It has the lease's id, so no other attempt ever overwrites that log."""
        return f"{attempt.trial:0{width or self._width}}.{attempt.number}.{attempt.token}.log"

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        cause = f"can't write logs in {self.folder}"
        return os_error_as(ConfigError, cause, "give another --log-dir")


def result_path(log: str | Path) -> Path:
    """Where the attempt with this log may write a JSON object: its `$ADMIT_RESULT`."""
    return Path(log).with_suffix(".json")


def write_line(log: BinaryIO, message: str | None) -> None:
    """Add a line of admit's own to an attempt's log."""
    if message:
        with contextlib.suppress(OSError):  # a full disk is the trial's to find
            log.write(f"admit: {message}\n".encode(errors="replace"))
