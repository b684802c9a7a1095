"""Looking at processes, and signalling those of a job."""

import contextlib
import os
import signal
from collections.abc import Iterable

import psutil

from admit.admission import stand_in

_SHELLS = {"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh"}
_OWN_PROGRAMS = (
    "admit.gpu.helper",
    "admit.job.takeover",
    "admit.manage.reservation_watcher",
    stand_in.NAME,
)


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


def send(processes: Iterable[psutil.Process], number: int) -> None:
    """Oldest first, so that a shell does not start its next command as the last one ends."""
    for process in sorted(processes, key=lambda process: (process.create_time(), process.pid)):
        with contextlib.suppress(psutil.Error):  # psutil refuses a pid that has been reused
            process.send_signal(number)


def names(processes: Iterable[psutil.Process]) -> str:
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found.append(f"{process.name()} (pid {process.pid})")
    return ", ".join(found[:5]) + (f" and {len(found) - 5} more" if len(found) > 5 else "")


def is_admits_own(process: psutil.Process) -> bool:
    """Whether it is an NVML helper, a stand-in or a reservation's watcher."""
    try:
        words = process.cmdline()[:4]
    except psutil.Error:
        return False
    return any(
        name == word or f"import {name} as m;" in word for word in words for name in _OWN_PROGRAMS
    )


def handles_sigterm(process: psutil.Process) -> bool:
    """Whether it is a program that catches SIGTERM. A shell's trap waits for its children."""
    try:
        with open(f"/proc/{process.pid}/status", "rb") as file:
            caught = int(file.read().partition(b"SigCgt:")[2].split()[0], 16)
        program = os.path.basename(process.exe()).removesuffix(" (deleted)")
    except (OSError, IndexError, psutil.Error):
        return False
    return bool(caught >> (signal.SIGTERM - 1) & 1) and program not in _SHELLS
