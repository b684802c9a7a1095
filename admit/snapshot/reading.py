"""Reading a project's files as they are now. One whose stamp is as before is not read again."""

import contextlib
import os
import stat
import time
from collections.abc import Collection, Iterable

from admit.errors import AdmitError
from admit.settings import Settings
from admit.snapshot.hook.ledger import parse_pairs, real_open, stamp_of, status_of
from admit.snapshot.kinds import MAX_FILE_BYTES, is_named_as_code, name_under
from admit.snapshot.store import CodeStore, Files, hash_of
from admit.util.files import draft_of

_NO_SCRIPT = "data"
"""Follows the entry of a file that neither its name nor `#!` shows to be code."""


class Project:
    """The files under a root. It reads past the hook, if this process is a job's."""

    def __init__(self, settings: Settings, store: CodeStore, root: str) -> None:
        self.root, self._store = root, store
        self._inside = f"{root.rstrip('/')}/"
        self._path = store.path / "stamps" / hash_of(os.fsencode(f"{settings.host}\0{root}"))
        self._known: dict[str, str] = {}
        """By name: a file's stamp, a space, and its entry."""
        self._has_news = False
        with contextlib.suppress(OSError):
            self._known = parse_pairs(self._path.read_bytes())

    def path_of(self, name: str) -> str:
        return name if name.startswith("/") else self._inside + name

    def name_of(self, path: str) -> str:
        return name_under(self.root, path)

    def statuses(self, names: Iterable[str]) -> dict[str, os.stat_result]:
        """Those of the plain files that are small enough to be code."""
        found = ((name, status_of(self.path_of(name))) for name in names)
        return {
            name: status
            for name, status in found
            if status and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES
        }

    def entries(self, statuses: dict[str, os.stat_result], scripts: Collection[str]) -> Files:
        """The version that these files make, less any that is no code and not among `scripts`."""
        found = {}
        for name, status in statuses.items():
            stamp, _, entry = self._known.get(name, "").partition(" ")
            if stamp != stamp_of(status):
                entry = self._entry_of(name) or ""
            if entry and (not entry.endswith(_NO_SCRIPT) or name in scripts):
                found[name] = entry.removesuffix(_NO_SCRIPT)
        self._save(statuses)
        return found

    def changed(self, files: Files, names: Collection[str]) -> list[str]:
        """Which of these files of a version have another text now, or have gone."""
        now = self.entries(self.statuses(names), files)
        return sorted(name for name in names if now.get(name, "")[:-1] != files[name][:-1])

    def read(self, name: str) -> tuple[bytes, os.stat_result] | None:
        """A file's text, and its status before that. None if it can't be read."""
        with contextlib.suppress(OSError), real_open(self.path_of(name), "rb", 0) as file:
            status = os.fstat(file.fileno())
            return file.readall(), status
        return None

    def _entry_of(self, name: str) -> str | None:
        if not (found := self.read(name)):
            return None
        text, status = found
        entry = hash_of(text) + ("x" if status.st_mode & stat.S_IXUSR else "-")
        entry += _NO_SCRIPT * (not is_named_as_code(name) and not text.startswith(b"#!"))
        # An edit within one tick of the file system's clock may leave the stamp as it is.
        if time.time() - status.st_ctime > (0.05 if status.st_ctime_ns % 10**9 else 2):
            self._known[name], self._has_news = f"{stamp_of(status)} {entry}", True
        return entry

    def _save(self, in_use: Collection[str]) -> None:
        if not self._has_news:
            return
        if len(self._known) > 2 * len(in_use) > 1000:
            self._known = {
                name: known for name, known in self._known.copy().items() if name in in_use
            }
        text = "".join(f"{name}\0{known}\0" for name, known in self._known.copy().items())
        with contextlib.suppress(AdmitError):  # it only saves time
            self._store.create()
            with draft_of(self._path) as draft:
                draft.write_bytes(os.fsencode(text))
                draft.replace(self._path)
        self._has_news = False
