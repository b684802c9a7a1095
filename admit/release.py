"""Running from a private copy of admit's files, so that an upgrade or a deleted environment harms
no process that waits or holds.

    state_dir/releases-UID/NAME/admit       this package, which is preferred to the installed one
    state_dir/releases-UID/NAME/libraries   what it imports, used once the installed ones have gone
    state_dir/releases-UID/NAME.lock        locked by each process that uses the copy

Python itself is not copied; see `util.programs.PYTHONS`. Where no copy can be made, as on a full
disk, a process goes on from the installed files.
"""

import contextlib
import fcntl
import importlib.util
import itertools
import os
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import admit

_INSTALLED = admit.__path__[0]
_LIBRARIES = "click", "psutil", "pynvml", "tomli", "redis", "async_timeout", "jwt"
"""Those that a process may load while it waits or holds. The last two are for some redis-py's."""
_ROOM_NEEDED = 100 << 20
"""Several times a copy's size, so that it never takes the room that a job's record needs."""
_AWAY_PAUSE = 0.5
_COPIES_KEPT = 3
"""Besides those in use. With fewer, a user's environments would delete each other's copies."""


class _Copy:
    """This process's copy, and the import hook that finds admit's modules there."""

    def __init__(self, folder: Path, lock: int) -> None:
        self.folder, self.lock, self.is_missing = folder, lock, False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        top, *below = name.split(".")
        if top != "admit" or not below:
            return None
        homes = [str(self.folder / top), _INSTALLED]
        for tries in itertools.count():
            folders = [os.path.join(home, *below[:-1]) for home in homes]
            if spec := PathFinder.find_spec(name, folders):
                return spec
            if tries and not self._is_away():
                break
            for folder in folders:  # one that could not be read once is remembered as missing
                sys.path_importer_cache.pop(folder, None)
            # The lock's descriptor knows where the copy is, if `state_dir` has been moved.
            moved = os.path.realpath(f"/proc/self/fd/{self.lock}").removesuffix(".lock")
            homes[2:] = [f"{moved}/{top}"]
            time.sleep(_AWAY_PAUSE * bool(tries))
        return None

    def _is_away(self) -> bool:
        """Whether this process was started from a copy that can't be read now, and may be again."""
        if os.path.isdir(_INSTALLED) or not _INSTALLED.startswith(str(self.folder)):
            return False
        with contextlib.suppress(OSError):
            return os.fstat(self.lock).st_nlink > 0
        return True


_copy: _Copy | None = None
_has_tried = False


def run_from_copy(state_dir: Path) -> None:
    """Have this process, and the programs of admit's that it starts, use a copy from now on.

    The first to run a release must also call `make_copy`. Until then the installed files are used.
    """
    global _copy, _has_tried
    if _has_tried:
        return
    _has_tried = True
    with contextlib.suppress(OSError):
        folder = Path(_INSTALLED).parent
        if folder.parent.name != _home():  # else this process was started from a copy
            folder = _own_folder(state_dir) / _name_of_installed()
        _copy = _Copy(folder, _lock(f"{folder}.lock", fcntl.LOCK_SH))
        os.utime(_copy.lock)
        sys.meta_path.insert(0, _copy)
        sys.path.append(str(folder / "libraries"))
        _copy.is_missing = not folder.exists()


def lacks_copy() -> bool:
    return bool(_copy and _copy.is_missing)


def make_copy() -> None:
    """Make the copy if it is still missing. That takes a moment, so call it when nothing is urgent.

    While another process is making it, the copy stays missing, since that process may yet exit.
    """
    if not _copy or not _copy.is_missing:
        return
    folder = _copy.folder
    try:
        if not folder.exists() and shutil.disk_usage(folder.parent).free > _ROOM_NEEDED:
            _make(folder)
    except BlockingIOError:
        return
    except OSError:
        pass
    _copy.is_missing = False


def import_path() -> list[str]:
    """What goes first on the path of admit's own programs."""
    return [str(_copy.folder)] if _copy else []


def lock_descriptors() -> list[int]:
    """What a child must keep open, so that the copy is not deleted after this process has ended."""
    return [_copy.lock] if _copy else []


def _home() -> str:
    return f"releases-{os.geteuid()}"


def _own_folder(state_dir: Path) -> Path:
    """The folder of this user's copies. It raises if anyone else could have put code there."""
    (folder := state_dir / _home()).mkdir(0o700, parents=True, exist_ok=True)
    if (status := folder.stat()).st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(folder)
    return folder


def _name_of_installed() -> str:
    """A name that changes whenever an installed file does."""
    facts = ascii([_INSTALLED, sys.implementation.cache_tag, *sorted(_files_in(_INSTALLED))])
    return f"{admit.__version__}-{zlib.crc32(facts.encode()):08x}"


def _files_in(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield entry.name, entry.stat().st_size, entry.stat().st_mtime_ns
            elif entry.name != "__pycache__":
                yield from _files_in(entry.path)


def _make(folder: Path) -> None:
    """Make a copy. It raises BlockingIOError if another process is making one."""
    draft, lock = folder.with_name("draft"), _lock(f"{folder.parent}/draft.mutex", fcntl.LOCK_EX)
    try:
        _delete_unused(folder.parent)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(_INSTALLED, draft / "admit", ignore=_unwanted)
        (libraries := draft / "libraries").mkdir()
        for spec in filter(None, map(importlib.util.find_spec, _LIBRARIES)):
            if folders := spec.submodule_search_locations:
                shutil.copytree(next(iter(folders)), libraries / spec.name, ignore=_unwanted)
            elif spec.origin:
                shutil.copy2(spec.origin, libraries)
        if folder.name == _name_of_installed():  # else an upgrade has overtaken the copying
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        os.close(lock)


def _unwanted(folder: str, names: list[str]) -> list[str]:
    """The libraries' tests, and what other versions of Python have compiled."""
    others = (n for n in names if n.endswith(".pyc") and sys.implementation.cache_tag not in n)
    return ["tests", *others]


def _delete_unused(home: Path) -> None:
    by_last_use = sorted(home.glob("*.lock"), key=lambda path: path.stat().st_mtime)
    for path in by_last_use[:-_COPIES_KEPT]:
        with contextlib.suppress(OSError):
            lock = _lock(str(path), fcntl.LOCK_EX)
            shutil.rmtree(path.with_suffix(""), ignore_errors=True)
            os.close(lock)
            path.unlink()


def _lock(path: str, kind: int) -> int:
    """Lock a file without waiting, since its holder may be stopped. Returns the descriptor."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
