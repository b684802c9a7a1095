"""Knowing a process again after pids are reused or a reboot, and setting this one up."""

import contextlib

from admit.util.clock import boot_id


def identity(pid: int) -> str | None:
    """Text that no other process of this host has or will have. None once it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, *fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    started = fields[18].decode()
    return None if state in (b"Z", b"X") else f"{pid} {started} {boot_id()}"


def started_at(pid: int) -> float | None:
    """When a process began, in seconds since 1970. None if it has ended, or is hidden."""
    import psutil

    try:
        return psutil.Process(pid).create_time()
    except (psutil.Error, ValueError):
        return None


def is_alive(known_as: str | None) -> bool:
    return bool(known_as) and identity(pid_of(known_as)) == known_as


def rename_this_process(name: str) -> None:
    """Set the name that `top` shows and `pkill -x` matches."""
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as file:
        file.write(name)


def pid_of(known_as: str | None) -> int:
    """The pid in an `identity`, or 0."""
    pid = (known_as or "").partition(" ")[0]
    return int(pid) if pid.isdecimal() else 0


def is_of_this_boot(known_as: str | None) -> bool:
    return (known_as or "").endswith(f" {boot_id()}")
