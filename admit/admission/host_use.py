"""The CPU time and the memory of a job's processes, from /proc.

It follows the tree down from the job's command, since reading every process of a busy host, as
psutil does to find children, would cost more than all the rest of the measuring.
"""

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from admit.util.programs import is_own_program

_TICKS, _PAGE_BYTES = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")


class _Member(NamedTuple):
    parent: int
    born: int
    """Tells it from a later process with its pid."""
    ticks: int
    """Its CPU time, with that of the children that it has waited for."""
    resident_bytes: int
    faults: int


class HostUse:
    """Adds up the looks at one job's processes. One thread looks, and any may `follow`."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._named = {pid}
        """The pids that the next look starts from, beside those of the last."""
        self._members: dict[int, _Member] = {}
        self._ticks_of_the_ended = 0
        self._earlier_peaks: dict[int, int] = {}
        self._last_count, self._members_then = 0, dict[int, _Member]()
        self.cpu_seconds: float | None = None
        self.peak_bytes = 0

    def start_from_now(self) -> None:
        """Leave out what has been used so far, as by a program before it took its lease."""
        self._find()
        self._ticks_of_the_ended = -sum(member.ticks for member in self._members.values())
        self._earlier_peaks = {pid: _peak_of(pid) for pid in self._members}

    def follow(self, pids: Iterable[int]) -> None:
        """Count these too. They are the job's, though they may have left its tree."""
        self._named = {*pids}

    def look(self) -> None:
        self._find()
        if not self._members:
            return
        ticks = self._ticks_of_the_ended + sum(member.ticks for member in self._members.values())
        self.cpu_seconds = max(self.cpu_seconds or 0.0, ticks / _TICKS)
        resident = {pid: m.resident_bytes for pid, m in self._members.items() if m.resident_bytes}
        peaks = (p for pid in resident if (p := _peak_of(pid)) > self._earlier_peaks.get(pid, 0))
        self.peak_bytes = max(self.peak_bytes, *peaks, *resident.values(), 0)
        # Forked workers share most of their pages. Counting each page once is slow, so it is done
        # only if the result could be a new peak.
        if min(sum(resident.values()), self._last_count + self._growth()) > self.peak_bytes * 1.02:
            self._last_count, self._members_then = sum(map(_part_of_pages, resident)), self._members
            self.peak_bytes = max(self.peak_bytes, self._last_count)

    def _growth(self) -> int:
        """The most that the pages can have grown by since they were counted.

        A worker that writes to a shared page gets a copy, which shows only as a page fault.
        """
        growth = 0
        for pid, now in self._members.items():
            then = self._members_then.get(pid, _Member(0, 0, 0, 0, now.faults))
            growth += max(now.resident_bytes - then.resident_bytes, 0)
            growth += max(now.faults - then.faults, 0) * _PAGE_BYTES
        return growth

    def _find(self) -> None:
        """Read each member before its children, so that no time is counted in both."""
        before, found = self._members, dict[int, _Member]()
        named, self._named = self._named, set()
        for root in *before, *named:
            unread = [root]
            while unread:
                if (pid := unread.pop()) in found or not (member := _read_member(pid)):
                    continue
                is_anothers = pid == root and pid in before and before[pid].born != member.born
                if not is_anothers and (pid == self._pid or not _is_admits_own(pid)):
                    found[pid] = member
                    unread += children_of(pid)
        # The time of any other that has ended has passed to the parent that waited for it.
        orphans = (m for pid, m in before.items() if pid not in found and m.parent not in before)
        self._ticks_of_the_ended += sum(member.ticks for member in orphans)
        self._members = found


def children_of(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
        return [int(c) for thread in threads for c in _read(pid, f"task/{thread}/children").split()]
    return []


def is_runnable(pid: int) -> bool:
    """Whether a process or a thread is on a CPU, or in line for one."""
    return _read(pid, "stat").rpartition(b")")[2].startswith(b" R")


def _read_member(pid: int) -> _Member | None:
    if not (fields := _read(pid, "stat").rpartition(b")")[2].split()):
        return None
    ticks, resident_bytes = sum(map(int, fields[11:15])), int(fields[21]) * _PAGE_BYTES
    return _Member(int(fields[1]), int(fields[19]), ticks, resident_bytes, int(fields[7]))


def _is_admits_own(pid: int) -> bool:
    return is_own_program(os.fsdecode(_read(pid, "cmdline")).split("\0"))


def _peak_of(pid: int) -> int:
    return _size_in(_read(pid, "status"), b"\nVmHWM:")


def _part_of_pages(pid: int) -> int:
    """A process's memory, with each page divided among the processes that have it."""
    return _size_in(_read(pid, "smaps_rollup"), b"\nPss:")


def _size_in(text: bytes, label: bytes) -> int:
    words = text.partition(label)[2].split(maxsplit=1)
    return int(words[0]) * 1024 if words else 0


def _read(pid: int, name: str) -> bytes:
    """Empty if the process has ended, or is another user's."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
