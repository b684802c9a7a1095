"""A log for each attempt, with its stdout and stderr."""

import os
from pathlib import Path
from typing import BinaryIO

from admit.errors import ConfigError
from admit.model.sweep import Attempt

_TAIL_BYTES = 4096
_LONGEST_LINE = 300


class Logs:
    """The folder of one sweep's logs."""

    def __init__(self, folder: Path, total: int) -> None:
        self.folder = folder.expanduser().absolute()
        self._width = len(str(total - 1))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error.strerror) from None
        if not os.access(self.folder, os.W_OK | os.X_OK):
            raise self._unusable("Permission denied")

    def path(self, attempt: Attempt) -> Path:
        """An attempt's log. Its name has the lease's id, so no other attempt ever overwrites it."""
        return self.folder / f"{attempt.trial:0{self._width}}.{attempt.number}.{attempt.token}.log"

    def open(self, attempt: Attempt) -> BinaryIO:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            return self.path(attempt).open("ab", buffering=0)
        except OSError as error:
            raise self._unusable(error.strerror) from None

    def tail(self, attempt: Attempt, most: int) -> list[str] | None:
        """Its last lines, or None if the log is not on this machine."""
        try:
            with self.path(attempt).open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                text = file.read(_TAIL_BYTES).decode(errors="replace")
        except OSError:
            return None
        # Of a progress bar that redraws its line, only the last drawing counts.
        lines = (line.rstrip().rpartition("\r")[2].expandtabs() for line in text.split("\n"))
        return [line[:_LONGEST_LINE] for line in lines if line][-most:]

    def _unusable(self, cause: str | None) -> ConfigError:
        return ConfigError(f"can't write logs in {self.folder}: {cause}", "give another --log-dir")
