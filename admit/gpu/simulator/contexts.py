"""Simulated CUDA contexts: a file for each, which counts for as long as its process locks it."""

import contextlib
import fcntl
import os
import time
from pathlib import Path
from typing import NamedTuple

# Like NVML's sampled figure, utilisation trails the work by a second.
_SAMPLE_SECONDS = 1.0


class Context(NamedTuple):
    pid: int
    memory: int
    alive: bool
    working: bool


def open_context(folder: Path, uuid: str, memory: int) -> int:
    """Show this process on a device until it ends. Touch the descriptor to show work."""
    for shared in (folder.parent, folder):
        with contextlib.suppress(FileExistsError):
            shared.mkdir()
            shared.chmod(0o1777)
    draft = folder / f"draft-{os.urandom(4).hex()}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    os.fchmod(descriptor, 0o644)
    os.utime(descriptor, (0, 0))
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    draft.rename(folder / f"{uuid}.{os.getpid()}.{memory}.{draft.name}")
    return descriptor


def contexts_on(folder: Path, uuid: str) -> list[Context]:
    found = []
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(f"{uuid}."):
                with contextlib.suppress(OSError, ValueError):
                    found.append(_read(folder / name))
    return found


def _read(path: Path) -> Context:
    _, pid, memory, _ = path.name.rsplit(".", 3)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        working = time.time() - os.fstat(descriptor).st_mtime < _SAMPLE_SECONDS
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return Context(int(pid), int(memory), True, working)
    finally:
        os.close(descriptor)
    if not working:
        path.unlink()
    return Context(int(pid), int(memory), False, working)
