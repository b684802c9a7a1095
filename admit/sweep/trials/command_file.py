"""`--file`: a shell command a line."""

import hashlib
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping

from admit.errors import BadRequest
from admit.job.escapes import check_command
from admit.sweep.trials.base import MAX_TRIALS, misread
from admit.sweep.trials.line_checks import misreading_of_line
from admit.sweep.trials.placeholders import ANY_LEASE, ONE_GPU, fill_line
from admit.sweep.trials.rows import BOM, MAX_LINE_BYTES, Rows, file_name, read_lines, too_long
from admit.util.shell import usual_shell
from admit.util.text import Say

_NUMBER_IN_NO_SCRIPTS_NAME = re.compile(r"\d+(?![\w/-]{0,99}\.(?:py|sh))")
_MOST_REMEMBERED = 10_000


class CommandFile:
    """Trials that are lines of shell."""

    def __init__(self, commands: Iterable[bytes]) -> None:
        digest = hashlib.sha256(b"file\0")

        def digested(command: bytes) -> bytes:
            digest.update(command + b"\0")
            return command

        self._commands = Rows(map(digested, commands))
        self.rows: Rows | None = self._commands
        self.total, self.digest = len(self._commands), digest.hexdigest()

    def words(self, index: int, trial: int, variables: Mapping[str, str]) -> list[str]:
        return [usual_shell(), "-c", self.shown(index, trial, variables)]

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


def read_commands(path: str, say: Say, literal: bool, most: int = MAX_TRIALS) -> Iterator[bytes]:
    name = file_name(path)
    for count, command in enumerate(commands_in(read_lines(path, "--file", say), name, literal), 1):
        if count > most:
            raise BadRequest(f"{name} has over {most:,} commands", "split it")
        yield command


def commands_in(
    lines: Iterable[str], name: str, literal: bool, needs_gpu: bool = True
) -> Iterator[bytes]:
    """Some lines' commands. It raises at the first line that may not do what it was meant to."""
    count, checked = 0, set[str]()  # checks are slow, and most lines differ only in their numbers
    for count, (number, command) in enumerate(_joined(lines, name), 1):
        if (form := _NUMBER_IN_NO_SCRIPTS_NAME.sub("0", command)) not in checked:
            where, line = f"line {number} of {name}", fill_line(command, 0, ANY_LEASE)
            check_command(["sh", "-c", line], subject=where, needs_gpu=needs_gpu)
            if not literal and (found := misreading_of_line(line, is_first=count == 1)):
                raise misread(where, *found)
            if len(checked) < _MOST_REMEMBERED:
                checked.add(form)
        yield command.encode()
    if not count:
        raise BadRequest(f"{name} has no commands", "write one on each line")


def _joined(lines: Iterable[str], name: str) -> Iterator[tuple[int, str]]:
    """Each command, with the number of its first line."""
    begun, first = "", 0
    for number, line in enumerate(lines, 1):
        first = first if begun else number
        command = (begun + line.lstrip(BOM)).strip()
        if len(command.encode()) > MAX_LINE_BYTES:
            raise too_long(number, name)
        if not command or command.startswith("#"):
            begun = ""
        elif (len(command) - len(command.rstrip("\\"))) % 2:
            begun = command[:-1]  # as in a script, it goes on in the next line
        else:
            begun = ""
            yield first, command
    if begun.strip():
        yield first, begun.strip()
