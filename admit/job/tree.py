"""Looking at processes, and signalling those of a job."""

import contextlib
import os
import signal
from collections.abc import Iterable

import psutil

from admit.util.programs import is_own_program
from admit.util.shell import SHELLS


def by_pid(pids: Iterable[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return [p for p in psutil.Process(pid).children(recursive=True) if is_running(p)]
    except psutil.Error:
        return []


def is_running(process: psutil.Process) -> bool:
    try:
        # With its first thread gone a process is shown as a zombie, though others still run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def in_session(process: psutil.Process, session: int) -> bool:
    try:
        return os.getsid(process.pid) == session
    except OSError:
        return False


def with_descendants(roots: Iterable[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for root in roots:
        if root not in found:
            found.update([root], descendants(root.pid))
    return found


def send(processes: Iterable[psutil.Process], *numbers: int) -> None:
    """Send signals to each process, the oldest first.

    In any other order, a shell could start its next command as the last one ends.
    """
    for process in sorted(processes, key=lambda process: (process.create_time(), process.pid)):
        with contextlib.suppress(psutil.Error):  # psutil refuses a pid that has been reused
            for number in numbers:
                process.send_signal(number)


def names(processes: Iterable[psutil.Process]) -> str:
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found.append(f"{process.name()} (pid {process.pid})")
    return ", ".join(found[:5]) + (f" and {len(found) - 5} more" if len(found) > 5 else "")


def is_admits_own(process: psutil.Process) -> bool:
    """Whether it is an NVML helper, a stand-in, a runner or a reservation's watcher."""
    try:
        return is_own_program(process.cmdline())
    except psutil.Error:
        return False


def handles_sigterm(process: psutil.Process) -> bool:
    """Whether it may catch SIGTERM, and is no shell.

    A shell runs its trap only once its children have ended, so they can't be spared. A program that
    turns out not to catch it dies at once, and its children get theirs then.
    """
    return may_catch_sigterm(process) and not _is_shell(process)


def may_catch_sigterm(process: psutil.Process) -> bool:
    return _catches(process, signal.SIGTERM) is not False


def meant_for(number: int, processes: set[psutil.Process]) -> set[psutil.Process]:
    """Those of a job's processes that should get a signal for the job: the topmost programs.

    A shell with no trap for it is passed over, since it would die and leave its commands unaware.
    """
    parents: dict[psutil.Process, psutil.Process | None] = {}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            parents[process] = process.parent()
    takers = {p for p in parents if not _is_shell(p) or _catches(p, number)}

    def is_beneath_a_taker(process: psutil.Process) -> bool:
        parent = parents.get(process)
        return parent is not None and (parent in takers or is_beneath_a_taker(parent))

    return {process for process in takers if not is_beneath_a_taker(process)}


def _catches(process: psutil.Process, number: int) -> bool | None:
    """None if that is not known, as under gVisor."""
    try:
        with open(f"/proc/{process.pid}/status", "rb") as file:
            caught = int(file.read().partition(b"SigCgt:")[2].split()[0], 16)
    except (OSError, IndexError):
        return None
    return bool(caught >> (number - 1) & 1)


def _is_shell(process: psutil.Process) -> bool:
    try:
        return os.path.basename(process.exe()).removesuffix(" (deleted)") in SHELLS
    except (OSError, psutil.Error):
        return False
