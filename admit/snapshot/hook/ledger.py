"""One attempt's ledger: what its processes have told each other about the project's code.

It answers one question: may the job itself have changed this file? A Python reports its own
writes. Any other program that may write runs inside a *window*. The files are looked at as each
window opens and closes, and a file that has changed in between is *doubted*. Files are compared
by their stamps and never with a clock, since a file server has its own.

The file is a list of records, each a letter, some text and a null byte. It is only appended to.
"""

from __future__ import annotations

import _thread
import os

HEADER = "H"
"""The first records: the root, the store, the version, the log, the snapshot's time and record."""
WROTE, DOUBTED = "w", "d"
"""Each names a file, or a folder for all that is in it. The root's name is empty."""
READ_AS_IT_IS, READ_AS_SUBMITTED = "r", "l"
UNTRACKED = "u"
OPENED, CLOSED, STAMP = "+", "-", "s"
SHELL_WAITS = "p"
"""Gives the pid of the Python that the job's shell waits for. Empty if the shell could wait."""
HOOKED = "h"

SHELL, JSON = "shell", "json"
"""Two windows: that of the job's command, and one in which only JSON files are doubted."""
GONE = "gone"
CONFIG = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".json", ".jsonnet")

# The hook replaces these in their modules. In a job that runs admit, it has done so already.
real_open, real_os_open, real_stat, real_unlink = open, os.open, os.stat, os.unlink
real_open = getattr(real_open, "admit_replaces", real_open)
real_os_open = getattr(real_os_open, "admit_replaces", real_os_open)
real_stat = getattr(real_stat, "admit_replaces", real_stat)


def stamp_of(status: os.stat_result | None) -> str:
    """Text that changes whenever a file does."""
    if not status:
        return GONE
    return f"{status.st_ino}.{status.st_size}.{status.st_mtime_ns}.{status.st_ctime_ns}"


def status_of(path: str) -> os.stat_result | None:
    try:
        return real_stat(path)
    except OSError:
        return None


def parse_pairs(data: bytes) -> dict[str, str]:
    """Read names and values that each end in a null byte, as a version has them."""
    fields = os.fsdecode(data).split("\0")
    return dict(zip(fields[::2], fields[1::2]))  # noqa: B905 (Python 3.8 has no `strict`)


def encoded(records: list[str]) -> bytes:
    return os.fsencode("".join(f"{record}\0" for record in records))


class Ledger:
    """A ledger as this process last read it. Any thread may use it."""

    def __init__(self, path: str, is_of_the_job: bool = True) -> None:
        self.path, self._offset, self._sees_its_processes = path, 0, is_of_the_job
        self.lock = _thread.RLock()
        self.header: list[str] = []
        self.names: dict[str, set[str]] = {
            kind: set() for kind in (WROTE, DOUBTED, READ_AS_IT_IS, READ_AS_SUBMITTED, UNTRACKED)
        }
        self.windows: set[str] = set()
        self.stamps: dict[str, str] = {}
        self.shell_waits_for: str | None = None
        self.has_hook = self.is_lost = False
        self.catch_up()

    def catch_up(self) -> None:
        with self.lock:
            try:
                with real_open(self.path, "rb") as file:
                    file.seek(self._offset)
                    whole, end, _ = file.read().rpartition(b"\0")
            except OSError:
                self.is_lost = True
                return
            self._offset += len(whole + end)
            for record in os.fsdecode(whole).split("\0") if end else ():
                self._apply(record[:1], record[1:])
            # A Python that was killed has not said that its shell goes on.
            pid = self._sees_its_processes and self.shell_waits_for
            if pid and not status_of(f"/proc/{pid}"):
                self.add(OPENED + SHELL, SHELL_WAITS)

    def add(self, *records: str) -> None:
        """Append records. On a full disk it deletes the ledger, which puts every file in doubt."""
        try:
            with real_open(self.path, "r+b", 0, opener=_appending) as file:
                if file.write(data := encoded(list(records))) != len(data):
                    raise OSError
        except OSError:
            self.is_lost = True
            if status_of(self.path) and os.access(os.path.dirname(self.path), os.W_OK):
                real_unlink(self.path)
        else:
            self.catch_up()

    def note(self, kind: str, name: str) -> bool:
        """Add a name to those of a kind. Returns whether it is new there."""
        if name not in self.names[kind]:
            self.catch_up()
        if is_new := name not in self.names[kind]:
            self.names[kind].add(name)
            self.add(kind + name)
        return is_new

    def may_have_written(self, name: str, stamp: str) -> bool:
        """Whether the job may have put a file in the state that has this stamp."""
        if self.is_lost or (self._is_in_a_window(name) and self.stamps.get(name) != stamp):
            return True
        return is_among(name, self.names[WROTE]) or is_among(name, self.names[DOUBTED])

    def _is_in_a_window(self, name: str) -> bool:
        return any(window != JSON or name.endswith(".json") for window in self.windows)

    def _apply(self, kind: str, text: str) -> None:
        if kind == STAMP:
            stamp, _, name = text.partition(" ")
            if self.windows and self._is_in_a_window(name) and self.stamps.get(name) != stamp:
                self.names[DOUBTED].add(name)
            self.stamps[name] = stamp
        elif kind in self.names:
            self.names[kind].add(text)
        elif kind == OPENED:
            self.windows.add(text)
        elif kind == CLOSED:
            self.windows.discard(text)
        elif kind == SHELL_WAITS:
            self.shell_waits_for = text
        elif kind == HEADER:
            self.header.append(text)
        elif kind == HOOKED:
            self.has_hook = True


def is_among(name: str, names: set[str]) -> bool:
    """Whether a file, or a folder that it is in, has one of these names."""
    while name and name not in names:
        name = name.rpartition("/")[0]
    return name in names


def _appending(path: str, flags: int) -> int:
    return real_os_open(path, flags | os.O_APPEND)
