"""What the kernel tells a parent of a child that has ended: its status, and what it used."""

import ctypes
import os
import resource
import struct
from typing import NamedTuple

_WAITID = {"x86_64": 247, "aarch64": 95, "riscv64": 95, "ppc64le": 272}.get(os.uname().machine)
"""The system call. Unlike the C library's function, it can give the use of an unreaped child."""
_RUSAGE = struct.Struct("18l")
_SIGINFO_BYTES = 128


class Spent(NamedTuple):
    """The kernel's count for processes that have ended, with the children that they waited for."""

    cpu_seconds: float = 0.0
    peak_bytes: int = 0
    """The memory of the largest one, or 0 if that is not known."""

    def plus(self, other: "Spent") -> "Spent":
        return Spent(self.cpu_seconds + other.cpu_seconds, max(self.peak_bytes, other.peak_bytes))


def spent_of(usage: resource.struct_rusage) -> Spent:
    """From what `os.wait4` gives."""
    return _spent(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)


def spent_by(pid: int) -> Spent | None:
    """That of a child which has ended. The child is left unreaped."""
    about, usage = (ctypes.create_string_buffer(size) for size in (_SIGINFO_BYTES, _RUSAGE.size))
    options = os.WEXITED | os.WNOWAIT | os.WNOHANG
    if not _WAITID or ctypes.CDLL(None).syscall(_WAITID, os.P_PID, pid, about, options, usage):
        return None
    user, user_micro, system, system_micro, peak_kib, *_ = _RUSAGE.unpack(usage.raw)
    return _spent(user + system + (user_micro + system_micro) / 1e6, peak_kib)


def _spent(cpu_seconds: float, peak_kib: int) -> Spent:
    # A child starts with its parent's peak, so only a higher one is known to be its own.
    is_own = peak_kib > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Spent(cpu_seconds, peak_kib * 1024 * is_own)
