"""The project as a job sees it: which file a path means, and whose text a read of it gets.

A file's *name* is its path from the project's root, or its whole path if it is outside.
"""

from __future__ import annotations

import os
import time

from . import ledger as records
from .ledger import Ledger, real_open, real_os_open, stamp_of, status_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

EXECUTABLE = "x"
"""A version gives each file the name of its text in the store, and then this letter or `-`."""
WRITTEN, CARRIED = "written", "carried"
"""The marks that jobs leave for each other on a file. A carried file holds their results."""
_MOST_FOLDERS_REMEMBERED = 10_000
_SETTLED_SECONDS = 2
_DELETED = " (deleted)"
"""What Linux adds to the path of an open file that has been deleted."""
_PRIME = 0xD6E8FEB86659FD93A3B195354A39B74D


def mark_path(store: str, path: str, mark: str) -> str:
    """It does without `hashlib`, since an import from within the hook would come back to it."""
    return f"{store}/marks/{int.from_bytes(os.fsencode(path), 'big') % _PRIME:032x}.{mark}"


def is_marked(store: str, path: str, mark: str, since: float) -> bool:
    """Whether a job of this user's has put a mark on a file since that time."""
    return float(_contents(mark_path(store, path, mark)) or 0) >= since


class View:
    """Making one raises OSError or ValueError if the ledger or the version has been deleted."""

    def __init__(self, ledger_path: str) -> None:
        self.ledger = Ledger(ledger_path)
        self.root, self.store, version, self._log, taken_at, _ = self.ledger.header
        self.taken_at, self._inside = float(taken_at), self.root.rstrip("/") + "/"
        with real_open(f"{self.store}/versions/{version}", "rb") as file:
            self.files = records.parse_pairs(file.read())
        self.folders: dict[str, list[str]] = {}
        """By name, what each of the version's folders has in it."""
        self._enter(self.files)
        self.last_parts = {"", ".", "..", "__init__.py", os.path.basename(self.root)}
        """Those of all paths that may mean code, so that one look-up passes any other path."""
        self.last_parts.update(*self.folders.values())
        self.last_parts.update(f"{os.path.basename(folder)}.py" for folder in self.folders)
        self._elsewhere: set[str] = set()
        self._unchanged: dict[str, str] = {}
        self._read: set[str] = set()

    def _enter(self, names: Iterable[str]) -> None:
        folders = self.folders
        for name in names:
            folder, slash, part = name.rpartition("/")
            try:
                folders[folder or slash].append(part)
            except KeyError:
                folders[folder or slash] = [part]
                self._enter([folder] if folder else [])

    def name_of(self, path: Any, dir_fd: int | None = None, is_folder: bool = False) -> str | None:
        """The name of a path that may be the version's, or be new in one of its folders."""
        try:
            folder, slash, part = (path if type(path) is str else os.fsdecode(path)).rpartition("/")
        except TypeError:
            return None
        if is_folder or part in ("", ".", ".."):
            folder, part = folder + slash + part, ""
        folder = folder or slash or "."
        if folder in self._elsewhere:
            return None
        real = _resolved(
            folder if dir_fd is None else os.path.join(f"/proc/self/fd/{dir_fd}", folder)
        )
        name = self._named(os.path.join(real, part) if part else real)
        if not name.startswith("/") or name in self.folders or real in self.folders:
            return name
        if folder.startswith("/") and part and not self._inside.startswith(real):
            if len(self._elsewhere) > _MOST_FOLDERS_REMEMBERED:
                self._elsewhere.clear()
            self._elsewhere.add(folder)
        return None

    def _named(self, real: str) -> str:
        return real[len(self._inside) :] if f"{real}/".startswith(self._inside) else real

    def path_of(self, name: str) -> str:
        return os.path.join(self.root, name)

    def text_path(self, name: str) -> str:
        return f"{self.store}/texts/{self.files[name][:-1]}"

    def is_unchanged(self, name: str, status: os.stat_result | None) -> bool:
        if not status or self._unchanged.get(name) == stamp_of(status):
            return bool(status)
        kept = status_of(self.text_path(name))
        if not kept or kept.st_size != status.st_size:
            return False
        if _contents(self.path_of(name)) != _contents(self.text_path(name)):
            return False
        if time.time() - status.st_ctime > _SETTLED_SECONDS:  # else an edit may keep the stamp
            self._unchanged[name] = stamp_of(status)
        return stamp_of(status_of(self.path_of(name))) == stamp_of(status)

    def may_be_own(self, name: str, status: os.stat_result | None) -> bool:
        """Whether a file is to be read as it is, since the job may have made it so."""
        self.ledger.catch_up()
        target = self._named(_resolved(self.path_of(name)))  # another name, if the file is a link
        if self.ledger.may_have_written(name, stamp_of(status)):
            return True
        return records.is_among(target, self.ledger.names[records.WROTE]) or (
            name.endswith(records.CONFIG)
            and is_marked(self.store, self.path_of(name), CARRIED, self.taken_at)
        )

    def leads(self, name: str, status: os.stat_result | None, is_read: bool = False) -> bool:
        """Whether the job gets the snapshot's text for a file of the version."""
        if is_read:
            self._read.add(name)
        if self.is_unchanged(name, status):
            return False
        is_led = not self.may_be_own(name, status) and bool(status_of(self.text_path(name)))
        if is_read and not is_led:
            self.note_read_as_it_is(name)
        elif is_read and self.ledger.note(records.READ_AS_SUBMITTED, name):
            self.say(f"{name!r} has changed, and is read as it was submitted")
        return is_led

    def is_missed(self, name: str) -> bool:
        """Whether a file or a folder of the version has gone, and the job is to find it even so."""
        return not status_of(self.path_of(name)) and self.stands_in_for(name)

    def stands_in_for(self, name: str) -> bool:
        """Whether the job is to find a file or a folder that was just seen to be absent.

        It does not look again, since a change of branch deletes a file and at once creates it.
        """
        if name in self.files:
            return self.leads(name, None)
        parts = self.folders.get(name, ())
        return any(self.stands_in_for(os.path.join(name, part)) for part in parts)

    def finds(self, name: str) -> bool:
        """`stands_in_for`, for a job that looks. What it then goes without is noted."""
        if self.stands_in_for(name):
            return True
        if name in self.files:
            self.note_read_as_it_is(name)
        for part in self.folders.get(name, ()):
            self.finds(os.path.join(name, part))
        return False

    def hides(self, name: str) -> bool:
        """Whether a new module or package would be imported in place of one of the version's."""
        if name in self.files or not name.endswith(".py"):
            return False
        if name.endswith("/__init__.py"):
            has_rival = f"{os.path.dirname(name)}.py" in self.files
        else:
            has_rival = any(part.endswith(".py") for part in self.folders.get(name[:-3], ()))
        if has_rival:
            self.ledger.catch_up()
        return has_rival and not records.is_among(name, self.ledger.names[records.WROTE])

    def note_read_as_it_is(self, name: str) -> None:
        if self.ledger.note(records.READ_AS_IT_IS, name):
            self.say(f"{name!r} has changed, and whatever reads it gets it as it is now")

    def note_read_by_another(self, names: Iterable[str]) -> None:
        """Note which of these files have changed, since a program with no hook may read them."""
        for name in names:
            if not self.is_unchanged(name, status_of(self.path_of(name))):
                self.note_read_as_it_is(name)

    def note_write(self, name: str, adds_to_it: bool = False) -> None:
        """Note that the job is about to write a file, or to remove a file or a folder."""
        if name in self.files and name not in self.ledger.names[records.WROTE]:
            self._keep_edit(name)
        if name in self.files or name in self.folders or self.hides(name):
            self.ledger.note(records.WROTE, name)
        if name in self.files:
            untracked = records.is_among(name, self.ledger.names[records.UNTRACKED])
            self.mark(name, carried=adds_to_it or untracked or name in self._read)
        elif name.endswith(records.CONFIG) and os.path.dirname(name) in self.folders:
            self.mark(name, carried=True)  # a later snapshot may take it for code

    def mark(self, name: str, carried: bool) -> None:
        """Tell the user's other jobs that this change is a job's, and not a person's."""
        for mark in (WRITTEN, CARRIED) if carried else (WRITTEN,):
            _write(mark_path(self.store, self.path_of(name), mark), b"%17.6f" % time.time())

    def _keep_edit(self, name: str) -> None:
        """Keep a copy of an edit that the job has never seen, and is about to overwrite."""
        status = status_of(path := self.path_of(name))
        since = max(self.taken_at, status.st_mtime - _SETTLED_SECONDS) if status else 0
        if status and self.leads(name, status) and not is_marked(self.store, path, WRITTEN, since):
            copy = f"{self.store}/overwritten/{os.urandom(4).hex()}-{os.path.basename(name)[-99:]}"
            if _write(copy, _contents(path) or b""):
                self.say(f"the job writes {name!r}, which has been edited; a copy is {copy!r}")

    def look(self, *then: str) -> None:
        """Record the stamps that have changed, and then these records."""
        with self.ledger.lock:
            self.ledger.catch_up()
            known = self.ledger.stamps
            stamps = ((name, stamp_of(status_of(self.path_of(name)))) for name in self.files)
            news = [f"{records.STAMP}{s} {name}" for name, s in stamps if known.get(name) != s]
            self.ledger.add(*news, *then)

    def say(self, message: str) -> None:
        """Add a line to the job's log. Its stderr may be a pipe that one of its programs parses."""
        if self._log:
            _write(self._log, f"admit: {message}\n".encode(), os.O_APPEND | os.O_NONBLOCK)


def _resolved(path: str) -> str:
    """A path without links, whether or not all of it exists."""
    try:
        descriptor = real_os_open(path, os.O_PATH)
    except (OSError, ValueError):
        folder, part = os.path.split(path.rstrip("/"))
        if not part or path == ".":
            return "/"
        return os.path.normpath(os.path.join(_resolved(folder or "."), part))
    try:
        real = os.readlink(f"/proc/self/fd/{descriptor}")
        is_deleted = real.endswith(_DELETED) and not os.fstat(descriptor).st_nlink
        return real[: -len(_DELETED)] if is_deleted else real
    except OSError:
        return "/"
    finally:
        os.close(descriptor)


def _contents(path: str) -> bytes | None:
    try:
        with real_open(path, "rb", 0) as file:
            return file.readall()
    except OSError:
        return None


def _write(path: str, data: bytes, flags: int = os.O_CREAT) -> bool:
    try:
        with real_open(real_os_open(path, os.O_WRONLY | flags, 0o600), "wb") as file:
            file.write(data)
    except OSError:
        return False
    return True
