"""A stored version of the code, as seen from a job's folder."""

import functools
import os
from collections.abc import Iterable

from admit.model.code import Snapshot
from admit.snapshot.invocation import interpreter_in
from admit.snapshot.kinds import name_under
from admit.snapshot.store import CodeStore
from admit.util.shell import as_saved_on_unix


class Version:
    """Making one raises MissingCode."""

    def __init__(self, store: CodeStore, snapshot: Snapshot, folder: str) -> None:
        self.store, self.snapshot, self.folder = store, snapshot, folder
        self.root = os.path.realpath(os.path.join(folder, snapshot.root))
        self.files = store.files(snapshot.code.id)
        self._texts: dict[str, bytes] = {}
        self.closures: dict[frozenset[str], set[str]] = {}
        """What `mentions` has worked out, which every trial of a sweep would ask again."""

    def name_of(self, path: str) -> str:
        """The name of a path from the job's folder."""
        return name_under(self.root, os.path.join(self.folder, path.replace("\0", "")))

    def path_of(self, name: str) -> str:
        return os.path.join(self.root, name)

    def under(self, path: str) -> Iterable[str]:
        """The files in a folder."""
        folder = self.name_of(f"{path}/")  # it ends in a slash, unless it is the root
        return (name for name in self.files if name.startswith(folder) and name[0] != "/")

    @functools.cached_property
    def slashed(self) -> list[str]:
        return [f"/{name}" for name in self.files]

    def text(self, name: str) -> bytes:
        if name not in self._texts:
            self._texts[name] = self.store.text(self.files[name])
        return self._texts[name]

    def source(self, name: str) -> str:
        return os.fsdecode(as_saved_on_unix(self.text(name)))

    def can_run(self, path: str) -> bool:
        """Whether a path is an executable script of this version, with its interpreter here."""
        name = self.name_of(path)
        is_executable = self.files.get(name, "").endswith("x")
        is_unix = is_executable and not self.text(name).partition(b"\n")[0].endswith(b"\r")
        return is_unix and os.path.exists(interpreter_in(self.text(name))[0])
