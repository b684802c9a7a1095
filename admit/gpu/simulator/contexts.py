"""Simulated CUDA contexts: a file for each, which counts for as long as its process locks it.

Its modification time is when it last worked, and it may list its spells of work.
Once it has ended it moves to a subfolder for a while, as the past that the driver's sample buffer
would still hold.
"""

import contextlib
import fcntl
import functools
import math
import os
import struct
import time
from pathlib import Path
from typing import NamedTuple

# Like NVML's sampled figure, utilisation trails the work by a second.
SAMPLE_SECONDS = 1.0
BUFFER_SECONDS = 20.0
_COARSEST_TICK = 2.0
# A job shows its work a few times a second, and counts as working in between.
_WORK_LINGERS = 0.3
_SPELL = struct.Struct("dd")
_MOST_SPELLS = 1000


class Context(NamedTuple):
    pid: int
    memory: int
    alive: bool
    working: bool
    utilization: float
    """While it works."""
    opened_at: float
    worked_at: float
    spells: tuple[tuple[float, float], ...]
    """The start and the end of each of its latest spells of work."""


def open_context(folder: Path, uuid: str, memory: int, utilization: float = 0.97) -> int:
    """Show this process on a device until it ends. Touch the descriptor to show work."""
    for shared in (folder.parent, folder, folder / "ended"):
        _make_for_all_users(shared)
    draft = folder / f"draft-{os.urandom(4).hex()}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    os.fchmod(descriptor, 0o644)
    os.utime(descriptor, (0, 0))
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    facts = os.getpid(), memory, round(utilization * 100), time.time_ns()
    draft.rename(folder / ".".join((uuid, *map(str, facts))))
    return descriptor


def note_spell(descriptor: int, seconds: float) -> None:
    """Say that a context works from now for this long. With no such note, it has never paused."""
    os.write(descriptor, _SPELL.pack(now := time.time(), now + seconds))


def _make_for_all_users(folder: Path) -> None:
    """Make a folder under another name first, so that no user finds it before they may write."""
    if folder.exists():
        return
    draft = folder.with_name(f"draft-{os.urandom(4).hex()}")
    draft.mkdir()
    draft.chmod(0o1777)
    try:
        draft.rename(folder)
    except OSError:  # another process has made it meanwhile
        draft.rmdir()


def contexts_on(folder: Path | str, uuid: str) -> list[Context]:
    found = []
    for name in _names_by_uuid(str(folder)).get(uuid, ()):
        with contextlib.suppress(OSError, ValueError):
            found.append(_read(str(folder), name))
    return found


def recent_contexts_on(folder: Path, uuid: str) -> list[Context]:
    """With those that ended within the sample buffer's reach."""
    return list({*contexts_on(folder, uuid), *contexts_on(f"{folder}/ended", uuid)})


def _names_by_uuid(folder: str) -> dict[str, list[str]]:
    try:
        status = os.stat(folder)
        # A second change in the same tick of the file system's clock would leave no trace.
        settled = time.time() - status.st_mtime > _COARSEST_TICK
        return (_list if settled else _list.__wrapped__)(folder, status.st_mtime_ns)
    except OSError:
        return {}


@functools.lru_cache(maxsize=4)
def _list(folder: str, changed_at: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in os.listdir(folder):
        names.setdefault(name.rsplit(".", 4)[0], []).append(name)
    return names


def _read(folder: str, name: str) -> Context:
    pid, memory, percent, opened = map(int, name.rsplit(".", 4)[1:])
    descriptor = os.open(f"{folder}/{name}", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    alive = False
    try:
        status = os.fstat(descriptor)
        size = min(status.st_size, _MOST_SPELLS * _SPELL.size)
        worked_at, noted = status.st_mtime, os.pread(descriptor, size, status.st_size - size)
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        alive = True
    finally:
        os.close(descriptor)
    working = time.time() - worked_at < SAMPLE_SECONDS
    if not alive and not working and not folder.endswith("/ended"):
        with contextlib.suppress(OSError):  # it may be another user's
            os.rename(f"{folder}/{name}", f"{folder}/ended/{name}")
            _forget_old(f"{folder}/ended")
    whole = noted[: len(noted) - len(noted) % _SPELL.size]
    planned = list(_SPELL.iter_unpack(whole)) or [(opened / 1e9, math.inf)]
    spells = tuple((start, min(end, worked_at + _WORK_LINGERS)) for start, end in planned)
    return Context(pid, memory, alive, working, percent / 100, opened / 1e9, worked_at, spells)


def _forget_old(folder: str) -> None:
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(OSError):
            if time.time() - entry.stat().st_mtime > BUFFER_SECONDS:
                os.unlink(entry)
