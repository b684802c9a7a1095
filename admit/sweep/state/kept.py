"""The snapshot and the environment that a sweep keeps, as `code` and `environment` in its folder.

Each is a line of JSON. It is the sweep's only while its epoch is, since a restart begins afresh.
"""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from admit.model.code import Snapshot
from admit.model.sweep import FORMAT
from admit.settings import Settings
from admit.sweep.state.journal import sweep_files, sweep_folder
from admit.util import records
from admit.util.files import write_private

_Kept = TypeVar("_Kept")


@dataclass(frozen=True)
class KeptSnapshot:
    epoch: int
    snapshot: Snapshot


@dataclass(frozen=True)
class KeptEnvironment:
    epoch: int
    variables: tuple[str, ...]
    """Those that would travel to another host, as `NAME=VALUE`."""
    programs: tuple[str, ...] = ()


class Kept:
    def __init__(self, settings: Settings, name: str) -> None:
        self._folder = sweep_folder(settings, name)

    def snapshot(self) -> KeptSnapshot | None:
        return _read(KeptSnapshot, self._folder / "code")

    def environment(self) -> KeptEnvironment | None:
        return _read(KeptEnvironment, self._folder / "environment")

    def keep(self, kept: KeptSnapshot | KeptEnvironment) -> None:
        path = self._folder / ("code" if isinstance(kept, KeptSnapshot) else "environment")
        if _read(type(kept), path) != kept:
            write_private(path, records.to_text(kept, format=FORMAT))


def kept_versions(settings: Settings) -> set[str]:
    found = (_read(KeptSnapshot, path) for path in sweep_files(settings, "code"))
    return {kept.snapshot.code.id for kept in found if kept}


def _read(kind: type[_Kept], path: Path) -> _Kept | None:
    with contextlib.suppress(OSError):
        return records.from_text(kind, path.read_bytes())
    return None
