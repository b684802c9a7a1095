"""The processes that make up a job. Only this process's own descendants are ever signalled."""

import contextlib
import os
from collections.abc import Iterable

import psutil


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
    """A daemon detaches itself by starting a session of its own."""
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
    for process in processes:
        with contextlib.suppress(psutil.Error):  # psutil refuses a pid that has been reused
            for number in numbers:
                process.send_signal(number)


def names(processes: Iterable[psutil.Process]) -> str:
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found.append(f"{process.name()} (pid {process.pid})")
    return ", ".join(found[:5]) + (f" and {len(found) - 5} more" if len(found) > 5 else "")


def is_helper(process: psutil.Process) -> bool:
    """Whether it is one of admit's own NVML helpers, or too far gone to tell."""
    try:
        words = process.cmdline()
    except psutil.Error:
        return True
    return not words or any("admit.gpu.helper" in word for word in words[:4])
