"""What `admit sweep` keeps in a sweep's folder, for `--resume`, `--extend` and `admit results`.

`definition` has a line of JSON, and then the rows of a `--file` or a `--table`. `HOST.run` says
how the sweep was last run on that host. Only their owner can read them.
"""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from admit.errors import AdmitError, ConfigError
from admit.model.sweep import FORMAT, too_new
from admit.settings import Settings
from admit.sweep.definition import Definition, SweepInput, trials_of
from admit.sweep.state.journal import journal_path, sweep_files, sweep_folder
from admit.util import records
from admit.util.files import current_folder, write_private
from admit.util.portable_text import native, portable

_OF_ONE_HOST = "devices", "exclude"


@dataclass(frozen=True)
class Header:
    """A definition without its rows. The field names are JSON keys, and its text is `portable`."""

    format: int
    name: str
    digest: str
    epoch: int
    source: SweepInput
    order: tuple[int, ...] = ()
    earlier: tuple[str, ...] = ()

    def extends(self, digest: str, epoch: int) -> bool:
        return self.epoch == epoch and digest in self.earlier


@dataclass(frozen=True)
class Run:
    """How a sweep was started. The field names are JSON keys, and its text is `portable`."""

    folder: str | None = None
    flags: str = "{}"
    """The options that were typed, as a JSON object."""

    @staticmethod
    def here(flags: dict[str, Any]) -> "Run":
        folder = None
        with contextlib.suppress(ConfigError):  # it may have been deleted
            folder = portable(current_folder())
        return Run(folder, json.dumps(flags))


class Saved(NamedTuple):
    header: Header
    definition: Definition


class SavedSweep:
    """The files of one of the user's sweeps. Machines that share a home share them."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._name, self._path = name, sweep_folder(settings, name) / "definition"
        self._run_path = journal_path(settings, name).with_suffix("").with_suffix(".run")
        self._seen: tuple[int, int] | None = None

    def header(self) -> Header | None:
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            return _parse_header(file.readline(), self._path)
        return None

    def definition(self) -> Saved | None:
        """None if there is none, or it is damaged: the next run then saves its own."""
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            if header := _parse_header(file.readline(), self._path):
                rows = (line.removesuffix(b"\n") for line in file)
                with contextlib.suppress(ValueError):
                    found = restore(header.source, rows, header.order, header.earlier)
                    return Saved(header, found) if found.digest == header.digest else None
        return None

    def extension_of(self, definition: Definition, epoch: int) -> Definition | None:
        """The saved definition, if it has been written since the last call and extends this one."""
        try:
            status = self._path.stat()
        except OSError:
            return None
        seen, self._seen = self._seen, (status.st_ino, status.st_mtime_ns)
        if seen == self._seen or not (header := self.header()):
            return None
        saved = self.definition() if header.extends(definition.digest, epoch) else None
        return saved.definition if saved else None

    def save(self, definition: Definition, epoch: int) -> None:
        known = self.header()
        if known and (known.digest, known.epoch) == (definition.digest, epoch):
            return
        source, order = with_text(definition.source, portable), tuple(definition.order)
        header = Header(FORMAT, portable(self._name), definition.digest, epoch, source, order)
        first = records.to_text(replace(header, earlier=definition.earlier))
        lines = itertools.chain([first.encode()], definition.trials.rows or ())
        write_private(self._path, (line + b"\n" for line in lines))

    def save_if_it_extends(self, definition: Definition, epoch: int) -> None:
        if (known := self.header()) and known.epoch == epoch and known.digest in definition.earlier:
            self.save(definition, epoch)

    def own_run(self) -> Run | None:
        return _read_run(self._run_path)

    def run(self) -> Run:
        """This host's last run. Failing that, another host's, without its choice of devices."""
        if own := self.own_run():
            return own
        with contextlib.suppress(OSError):
            paths = sorted(self._path.parent.glob("*.run"), key=os.path.getmtime, reverse=True)
            for run in filter(None, map(_read_run, paths)):
                flags = {k: v for k, v in json.loads(run.flags).items() if k not in _OF_ONE_HOST}
                return replace(run, flags=json.dumps(flags))
        return Run()

    def save_run(self, run: Run) -> None:
        if run != self.own_run():
            write_private(self._run_path, records.to_text(run))


def restore(
    source: SweepInput, rows: Iterable[bytes], order: tuple[int, ...], earlier: tuple[str, ...]
) -> Definition:
    """A definition from its stored form."""
    source = with_text(source, native)
    return Definition(source, trials_of(source, rows), order, earlier)


def with_text(source: SweepInput, convert: Callable[[str], str]) -> SweepInput:
    """The source with `portable` or `native` applied to all its text."""
    file, table = (path and convert(path) for path in (source.file, source.table))
    command, grid = tuple(map(convert, source.command)), tuple(map(convert, source.grid))
    return SweepInput(command, grid, source.count, file, table)


def saved_names(settings: Settings) -> Iterator[str]:
    """The names of the user's sweeps that have a definition here."""
    for path in sweep_files(settings, "definition"):
        with contextlib.suppress(OSError, AdmitError), path.open("rb") as file:
            header = _parse_header(file.readline(), path)
            if header and sweep_folder(settings, native(header.name)) == path.parent:
                yield native(header.name)


def _parse_header(line: bytes, path: Path) -> Header | None:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        record = records.loads(line)
        if record["format"] > FORMAT:
            raise too_new(str(path))
        return records.from_record(Header, record)
    return None


def _read_run(path: Path) -> Run | None:
    with contextlib.suppress(OSError, ValueError):
        if run := records.from_text(Run, path.read_bytes()):
            records.loads(run.flags)
            return run
    return None
