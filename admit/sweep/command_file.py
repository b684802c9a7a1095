"""`--file`: a shell command a line."""

import array
import codecs
import hashlib
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator

from admit.errors import BadRequest

# Linux refuses an argument of 128 KiB, and a line is one argument of the shell.
MAX_LINE_BYTES = 100_000
MAX_FILE_BYTES = 1 << 30
_TRIAL = re.compile(r"(?<!\$)\{trial\}")


class CommandFile:
    """A sweep whose trials are the lines of a file.

    The commands are copied to a temporary file, so later edits change nothing, and a million take
    little memory. Given `commands`, which were read on another host, it opens no file.
    """

    def __init__(self, path: str, most: int, commands: Iterable[bytes] | None = None) -> None:
        self._name = "standard input" if path == "-" else path
        self._shell = shutil.which("bash") or "/bin/sh"
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the sweep)
        self._ends = array.array("I", [0])
        digest = hashlib.sha256(b"file\0")
        for command in self._commands(path) if commands is None else commands:
            if len(self._ends) > most:
                raise BadRequest(f"{self._name} has over {most:,} commands", "split it")
            self._ends.append(self._ends[-1] + self._copy.write(command))
            digest.update(command + b"\0")
        self._copy.flush()
        self.total, self.digest = len(self._ends) - 1, digest.hexdigest()
        if not self.total:
            raise BadRequest(f"{self._name} has no commands", "write one on each line")

    @property
    def size(self) -> int:
        """The bytes of all its commands."""
        return self._ends[-1]

    def as_written(self, trial: int) -> bytes:
        start, end = self._ends[trial : trial + 2]
        return os.pread(self._copy.fileno(), end - start, start)

    def words(self, trial: int) -> list[str]:
        return [self._shell, "-c", self.shown(trial)]

    def shown(self, trial: int) -> str:
        line = os.fsdecode(self.as_written(trial))  # the same bytes go out in any locale
        return _TRIAL.sub(str(trial), line)

    def label(self, trial: int) -> str:
        line = self.shown(trial)
        return line if len(line) <= 80 else f"{line[:25]} ... {line[-50:]}"

    def _commands(self, path: str) -> Iterator[bytes]:
        begun, size = "", 0
        for number, line in enumerate(self._lines(path), 1):
            command = (begun + line).strip().encode()
            size += len(line.encode())
            if max(len(line), len(command)) > MAX_LINE_BYTES:
                raise BadRequest(
                    f"line {number} of {self._name} is over {MAX_LINE_BYTES:,} bytes",
                    "move it into a script",
                )
            if size > MAX_FILE_BYTES:
                raise BadRequest(f"{self._name} is larger than 1 GiB", "split it")
            if "\0" in line:
                raise self._not_text()
            if not command or command.startswith(b"#"):
                begun = ""
            elif (len(command) - len(command.rstrip(b"\\"))) % 2:
                begun = command[:-1].decode()  # as in a script, it goes on in the next line
            else:
                begun = ""
                yield command
        if begun.strip():
            yield begun.strip().encode()

    def _lines(self, path: str) -> Iterator[str]:
        try:
            with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
                wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
                text = io.TextIOWrapper(file, "utf-16" if wide else "utf-8")
                while line := text.readline(MAX_LINE_BYTES + 1):
                    yield line.lstrip("\ufeff")  # files joined by `cat` have one each
        except OSError as error:
            raise BadRequest(f"can't read {self._name}: {error.strerror}", "check --file") from None
        except UnicodeError:
            raise self._not_text() from None

    def _not_text(self) -> BadRequest:
        return BadRequest(f"{self._name} is not UTF-8 text", "save it as UTF-8")
