"""A backup's file: gzip, of one JSON object a line.

The first line has `"admit": "backup"`, the `format` and a `Heading`. Each later one has a `kind`
and that kind's fields, and the last is of the kind `end`. Readers skip kinds that they don't know.
"""

import contextlib
import gzip
import stat
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from admit.errors import BadRequest
from admit.store import backup_records as held
from admit.store.backup_records import Heading, Item
from admit.util import records
from admit.util.files import os_error_as, write_private

FORMAT = 1
_KINDS: dict[str, type[Item]] = {
    "pool": held.Pool,
    "running": held.Running,
    "job": held.Job,
    "sweep_page": held.SweepPage,
    "sweep": held.Sweep,
    "past": held.Past,
}
_END = "end"
_LONGEST_LINE = 64 << 20
_GZIP, _GZIP_WINDOW = b"\x1f\x8b", 16 + zlib.MAX_WBITS
_FROM_REDIS = b"REDIS0", b"VALKEY"


def write_backup(path: Path, heading: Heading, items: Iterable[Item]) -> None:
    """Write it in one step, for its owner alone."""

    def pieces() -> Iterator[bytes]:
        packer = zlib.compressobj(3, wbits=_GZIP_WINDOW)
        names = {kind: name for name, kind in _KINDS.items()}

        def packed(line: str) -> bytes:
            return packer.compress(f"{line}\n".encode())

        yield packed(records.to_text(heading, admit="backup", format=FORMAT))
        for item in items:
            yield packed(records.to_text(item, kind=names[type(item)]))
        yield packed(records.dumps({"kind": _END})) + packer.flush()

    write_private(path, pieces())


class BackupFile:
    """An open backup. It stays the same one, even if a later backup takes its name."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        start = file.read(6)
        if start in _FROM_REDIS:
            raise BadRequest(
                f"{path} is one of Redis's own snapshots",
                "docs/lab/operations.md says how to load it, under 'An .rdb file'",
            )
        if not start.startswith(_GZIP):
            raise self._foreign()
        with self._damage_named():
            self.heading = self._heading(next(self._lines(), b""))

    def items(self) -> Iterator[Item]:
        """All that it holds, from the start. Damage may show only at the end."""
        with self._damage_named():
            lines, kind = self._lines(), None
            next(lines)
            for line in lines:
                record = records.loads(line)
                if known := _KINDS.get(kind := str(record.get("kind"))):
                    yield records.from_record(known, record)
            if kind != _END:
                raise EOFError

    def damaged(self, how: str = "damaged") -> BadRequest:
        return BadRequest(f"{self.path} is {how}", "use another copy, or an earlier backup")

    def _lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        with gzip.GzipFile(fileobj=self._file, mode="rb") as unpacked:
            yield from iter(lambda: unpacked.readline(_LONGEST_LINE), b"")

    def _heading(self, line: bytes) -> Heading:
        try:
            record = records.loads(line)
        except ValueError:
            raise self._foreign() from None
        if record.get("admit") != "backup":
            raise self._foreign()
        if record.get("format") != FORMAT:
            raise BadRequest(f"{self.path} is from a later release of admit", "upgrade admit")
        return records.from_record(Heading, record)

    def _foreign(self) -> BadRequest:
        return BadRequest(f"{self.path} is not a backup", "name a file that `admit backup` wrote")

    @contextlib.contextmanager
    def _damage_named(self) -> Iterator[None]:
        try:
            yield
        except BadRequest:
            raise
        except EOFError:
            raise self.damaged("cut short") from None
        except (ValueError, zlib.error, gzip.BadGzipFile):
            raise self.damaged() from None


@contextlib.contextmanager
def open_backup(path: Path) -> Iterator[BackupFile]:
    with os_error_as(BadRequest, f"can't read {path}", "name a file that `admit backup` wrote"):
        if not stat.S_ISREG(path.stat().st_mode):
            raise BadRequest(f"{path} is not a plain file", "name the backup itself")
        file = path.open("rb")
    with file:
        yield BackupFile(path, file)
