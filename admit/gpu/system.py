"""What a reading needs from Linux rather than from NVML. This module runs in helpers only."""

import contextlib
import os

_LONGEST_COMM = 15


class System:
    def program_of(self, pid: int) -> str | None:
        """The name of a process's program. None if it is ending, or hidden from this user."""
        if not (words := _text_of(f"/proc/{pid}/cmdline")):
            return None
        name = _text_of(f"/proc/{pid}/comm").removesuffix("\n")
        if len(name) < _LONGEST_COMM:
            return name or None
        uncut = (os.path.basename(word) for word in words.replace(" ", "\0").split("\0")[:2])
        return next((word for word in uncut if word.startswith(name)), name)

    def memory(self) -> tuple[int, int] | None:
        """The system's memory, and how much of it is in use."""
        rows = (row.split() for row in _text_of("/proc/meminfo").splitlines())
        sizes = {row[0]: int(row[1]) * 1024 for row in rows}
        with contextlib.suppress(KeyError):
            return sizes["MemTotal:"], sizes["MemTotal:"] - sizes["MemAvailable:"]
        return None

    def is_wsl(self) -> bool:
        return "microsoft" in os.uname().release.lower()

    def manages_memory_of(self, model: str) -> bool:
        """Whether the card's memory is a NUMA node, where pages outlast their process."""
        on_grace = not {"GH200", "GB200", "GB300"}.isdisjoint(model.replace("-", " ").split())
        driver_keeps_it = 'CoherentGPUMemoryMode: "driver"'
        return on_grace and driver_keeps_it not in _text_of("/proc/driver/nvidia/params")


def _text_of(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(1 << 16)
    except OSError:
        return ""
