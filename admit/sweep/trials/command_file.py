"""`--file`: a shell command a line."""

import hashlib
import os
import shutil
from collections.abc import Hashable, Iterable, Iterator, Mapping

from admit.errors import BadRequest
from admit.sweep.trials.background import failing_with_its_background
from admit.sweep.trials.base import MAX_TRIALS
from admit.sweep.trials.misreadings import LineChecker
from admit.sweep.trials.placeholders import ONE_GPU, fill_line
from admit.sweep.trials.rows import MAX_LINE_BYTES, Rows, file_name, read_lines, too_long
from admit.util.text import Say


class CommandFile:
    """Trials that are lines of shell."""

    def __init__(self, commands: Iterable[bytes]) -> None:
        digest = hashlib.sha256(b"file\0")

        def digested(command: bytes) -> bytes:
            digest.update(command + b"\0")
            return command

        self._shell = shutil.which("bash") or "/bin/sh"
        self._commands = Rows(map(digested, commands))
        self.rows: Rows | None = self._commands
        self.total, self.digest = len(self._commands), digest.hexdigest()

    def words(self, index: int, trial: int, variables: Mapping[str, str]) -> list[str]:
        return [self._shell, "-c", failing_with_its_background(self.shown(index, trial, variables))]

    def shown(self, index: int, trial: int, variables: Mapping[str, str]) -> str:
        line = os.fsdecode(self._commands[index])  # the same bytes go out in any locale
        return fill_line(line, trial, variables)

    def values(self, index: int) -> dict[str, str]:
        return {}

    def label(self, index: int, trial: int) -> str:
        line = self.shown(index, trial, ONE_GPU)
        return line if len(line) <= 80 else f"{line[:25]} ... {line[-50:]}"

    def key(self, index: int) -> Hashable:
        return hashlib.sha256(self._commands[index]).digest()  # a gigabyte of lines needn't be held


def read_commands(path: str, say: Say, most: int = MAX_TRIALS) -> Iterator[bytes]:
    """A file's commands. At its end, it warns of those that may not do what they were meant to."""
    name, count = file_name(path), 0
    checker = LineChecker(name)
    for count, (number, command) in enumerate(_joined(read_lines(path, "--file", say), name), 1):
        if count > most:
            raise BadRequest(f"{name} has over {most:,} commands", "split it")
        checker.check(number, command)
        yield command.encode()
    if not count:
        raise BadRequest(f"{name} has no commands", "write one on each line")
    for warning in checker.warnings():
        say(f"warning: {warning}")


def _joined(lines: Iterable[str], name: str) -> Iterator[tuple[int, str]]:
    """Each command, with the number of its last line."""
    begun, number = "", 0
    for number, line in enumerate(lines, 1):
        command = (begun + line).strip()
        if len(command.encode()) > MAX_LINE_BYTES:
            raise too_long(number, name)
        if not command or command.startswith("#"):
            begun = ""
        elif (len(command) - len(command.rstrip("\\"))) % 2:
            begun = command[:-1]  # as in a script, it goes on in the next line
        else:
            begun = ""
            yield number, command
    if begun.strip():
        yield number, begun.strip()
