"""One user's snapshots, in `state_dir/code-USER`, which only that user can enter.

    texts/HASH      a file's text, once, whatever projects and versions have it
    versions/ID     each file's name, and its hash with a letter for its mode; each ends in a null
    stamps/         what each project's files were when they were last read: see `reading.py`
    ledgers/        one for each attempt that runs, or has something to pass on: `hook/ledger.py`
    marks/          which files jobs have written, and when
    overwritten/    edits that a job has written over without seeing them
    hook-CRC/       the hook, for a job's PYTHONPATH

Nothing here is locked, so hosts can share it over NFS. Texts are on the disk before their version.
"""

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from admit.errors import AdmitError
from admit.model.job import KEEP_RECORD_SECONDS
from admit.settings import Settings
from admit.snapshot.hook.ledger import parse_pairs
from admit.util.files import (
    refuse_if_anothers,
    sync_folder,
    write_all_private,
    write_private,
    writing,
)
from admit.util.users import current_user

Files = Mapping[str, str]
"""A version: by each file's name, its hash and then `x` if it is executable, or `-`."""

_PARTS = "texts", "stamps", "ledgers", "marks", "overwritten", "versions"
_ENTRY = re.compile("[0-9a-f]{32}[x-]")
_DAY = 86400


class MissingCode(AdmitError):
    """This host's store lacks a version, or has a damaged one."""


def hash_of(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:32]


def as_bytes(files: Files) -> bytes:
    return os.fsencode("".join(f"{name}\0{files[name]}\0" for name in sorted(files)))


def id_of(files: Files) -> str:
    return hash_of(as_bytes(files))[:16]


def is_well_formed(files: Files) -> bool:
    """Whether a version from another host names only plain paths, and texts in the store."""
    parts = (part for name in files for part in name.removeprefix("/").split("/"))
    return {"", ".", "..", ".git"}.isdisjoint(parts) and all(map(_ENTRY.fullmatch, files.values()))


class CodeStore:
    def __init__(self, settings: Settings) -> None:
        self.path = settings.state_dir.absolute() / f"code-{quote(current_user(), safe='')}"
        self._versions: dict[str, Files] = {}
        refuse_if_anothers(self.path)

    def create(self) -> None:
        if not (self.path / _PARTS[-1]).exists():
            with writing(self.path):
                self.path.mkdir(0o700, parents=True, exist_ok=True)
                refuse_if_anothers(self.path)
                for part in _PARTS:
                    (self.path / part).mkdir(0o700, exist_ok=True)
                sync_folder(self.path)
                sync_folder(self.path.parent)

    def has(self, version: str) -> bool:
        """Whether a version is here. Asking counts as a use of it, so it is kept."""
        return _touched(f"{self.path}/versions/{version}")

    def files(self, version: str) -> Files:
        if version not in self._versions:
            data = b""
            with contextlib.suppress(FileNotFoundError):
                data = (self.path / "versions" / version).read_bytes()
            if hash_of(data)[:16] != version or not self.has(version):
                raise MissingCode(f"the snapshot {version} is not in {self.path}")
            self._versions = {version: parse_pairs(data)}
        return self._versions[version]

    def text(self, entry: str) -> bytes:
        """The text that a hash, or an entry of a version, stands for."""
        with contextlib.suppress(FileNotFoundError):
            text = Path(f"{self.path}/texts/{entry[:32]}").read_bytes()
            if hash_of(text) == entry[:32]:
                return text
        raise MissingCode(f"a file of the snapshot has gone from {self.path}")

    def lacking(self, files: Files) -> set[str]:
        """The hashes of those of a version's texts that are not here."""
        hashes = {entry[:-1] for entry in files.values()}
        return {one for one in hashes if not _touched(f"{self.path}/texts/{one}")}

    def add_texts(self, texts: Iterable[bytes]) -> None:
        self.create()
        write_all_private(self.path / "texts", ((hash_of(text), text) for text in texts))

    def add_version(self, files: Files) -> None:
        self.create()
        write_private(self.path / "versions" / id_of(files), [as_bytes(files)])

    def tidy_if_due(self, in_use: Callable[[], set[str]]) -> None:
        """Once a day, delete what has gone unused for as long as a job's record is kept."""
        now, versions, stamp = time.time(), self.path / "versions", self.path / "tidied"
        if not versions.exists() or (stamp.exists() and abs(now - stamp.stat().st_mtime) < _DAY):
            return
        stamp.touch(0o600)

        def older_than(seconds: float, part: str) -> list[Path]:
            return [p for p in self.path.glob(f"{part}/*") if now - p.stat().st_mtime > seconds]

        for part in ("stamps", "ledgers", "marks", "overwritten"):
            _delete(older_than(KEEP_RECORD_SECONDS, part))
        if old := older_than(KEEP_RECORD_SECONDS, "versions"):
            kept = in_use()
            _delete(path for path in old if path.name not in kept)
            entries = (entry for p in versions.iterdir() for entry in p.read_bytes().split(b"\0"))
            needed = {os.fsdecode(entry[:-1]) for entry in entries}
            # A text that was written or asked for lately may be about to get its version.
            _delete(path for path in older_than(_DAY, "texts") if path.name not in needed)


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _touched(path: str) -> bool:
    try:
        os.utime(path)
    except OSError:
        return os.path.exists(path)
    return True
