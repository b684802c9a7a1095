"""Opening, testing for and listing files, with the snapshot's in place of those that have changed.

`importlib` uses these same functions, and so finds and reads the snapshot's modules.
"""

from __future__ import annotations

import _io
import abc
import errno
import io
import os
import stat

from .ledger import CONFIG, real_os_open, status_of
from .view import EXECUTABLE, View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, TypeVar

    from .replacing import Replacements

    _Made = TypeVar("_Made")

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
_PATHS = str, bytes, os.PathLike
_READING_MODES = "r", "rb", "rt", "br", "tr"


def lead_reads(view: View, replace: Replacements) -> None:
    last_parts, fspath, io_open = view.last_parts, os.fspath, io.open

    def may_be_code(path: Any) -> bool:
        """The test that nearly every path fails, and so the only cost of reading data."""
        try:
            text: str = fspath(path)
            if "/.." in text:
                make_way(view, text)
            return text.rpartition("/")[2] in last_parts
        except TypeError:  # bytes, or a descriptor
            return not isinstance(path, int)

    def open_descriptor(path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> int:
        if flags & _WRITING:
            return _open_to_write(view, path, flags, mode, dir_fd)
        name = view.name_of(path, dir_fd) if may_be_code(path) else None
        if name is None or name not in view.files:
            return real_os_open(path, flags, mode, dir_fd=dir_fd)
        return _open_to_read(view, name, lambda: real_os_open(path, flags, dir_fd=dir_fd), flags)

    def opener(path: Any, flags: int) -> int:
        return open_descriptor(path, flags, 0o666)

    def open_file(file: Any, mode: str = "r", *more: Any, **named: Any) -> Any:
        is_data = mode in _READING_MODES and not may_be_code(file)
        if not is_data and len(more) < 6 and not named.get("opener"):  # which calls `os.open`
            named["opener"] = opener
        try:
            return io_open(file, mode, *more, **named)
        except OSError as error:
            error.__traceback__ = None  # the hook is no part of the program's mistake
            raise

    def statting(real: Callable[..., os.stat_result]) -> Callable[..., os.stat_result]:
        def get_status(path: Any, **named: Any) -> os.stat_result:
            # Imports ask this thousands of times, so the usual case makes no further call.
            is_plain = not named and type(path) is str and "/.." not in path
            if is_plain and path.rpartition("/")[2] not in last_parts:
                return real(path)
            name = view.name_of(path, named.get("dir_fd")) if may_be_code(path) else None
            if name is None:
                return real(path, **named)
            return _status(view, name, path, lambda: real(path, **named))

        return get_status

    def access(path: Any, mode: int, real: Any = os.access, **named: Any) -> bool:
        if real(path, mode, **named):
            return True
        name = view.name_of(path, named.get("dir_fd")) if may_be_code(path) else None
        if name is None or not view.is_missed(name):
            return False
        return not mode & os.X_OK or view.files.get(name, EXECUTABLE).endswith(EXECUTABLE)

    def listxattr(path: Any = None, real: Any = os.listxattr, **named: Any) -> Any:
        name = view.name_of(path) if may_be_code(path) else None  # `shutil.copy2` asks
        return [] if name is not None and view.is_missed(name) else real(path, **named)

    def listdir(path: Any = None, real: Any = os.listdir) -> Any:
        return _listing(view, path, real, lambda part: part)

    def scandir(path: Any = None, real: Any = os.scandir) -> Any:
        found = _listing(view, path, real, lambda part: _Entry("." if path is None else path, part))
        return _Scan(found) if isinstance(found, list) else found

    def chdir(path: Any, real: Any = os.chdir) -> None:
        if isinstance(path, _PATHS):
            make_way(view, f"{os.fsdecode(path)}/..")
        real(path)

    replace.attribute(io, "FileIO", _raw_file_class(opener))
    replace.function(io.open, open_file)
    replace.function(os.open, open_descriptor)
    replace.function(os.stat, statting(os.stat))
    replace.function(os.lstat, statting(os.lstat))
    for new in (access, chdir, listxattr, listdir, scandir):
        replace.function(getattr(os, new.__name__), new)


def _raw_file_class(own_opener: Callable[[Any, int], int]) -> type:
    """An `io.FileIO` that opens as `open` does, and that every raw file is still an instance of."""
    real = _io.FileIO  # `io`'s has been replaced already, if this is a launcher inside a job

    class Kind(abc.ABCMeta):
        def __instancecheck__(cls, value: object) -> bool:
            return cls.__subclasscheck__(type(value))

        def __subclasscheck__(cls, kind: type) -> bool:
            return issubclass(kind, real) if cls is FileIO else super().__subclasscheck__(kind)

    class FileIO(_io.FileIO, metaclass=Kind):
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None):
            super().__init__(file, mode, closefd, opener or own_opener)

    return FileIO


def _open_to_read(view: View, name: str, open_real: Callable[[], int], flags: int) -> int:
    """The real file is opened before it is judged, so that it can't be replaced in between."""
    try:
        descriptor = open_real()
    except (FileNotFoundError, NotADirectoryError):
        if not view.leads(name, None, is_read=True):
            raise
    else:
        if not view.leads(name, os.fstat(descriptor), is_read=True):
            return descriptor
        os.close(descriptor)
    return real_os_open(view.text_path(name), flags)


def _open_to_write(view: View, path: Any, flags: int, mode: int, dir_fd: int | None) -> int:
    keeps_text = not flags & (os.O_TRUNC | os.O_EXCL)
    for name in names_written(view, path, dir_fd):
        if name in view.folders:  # O_TMPFILE names one
            continue
        _make_missed(view, os.path.dirname(name))
        view.note_write(name, adds_to_it=keeps_text)
        if keeps_text and flags & os.O_RDWR and name in view.files:
            view.note_read_by_another([name])
    return with_folder(view, path, lambda: real_os_open(path, flags, mode, dir_fd=dir_fd))


def names_written(view: View, path: Any, dir_fd: int | None = None) -> list[str]:
    """The names of the file that a write goes to: the path's own, and that of a link's target."""
    make_way(view, path)
    part = os.fsdecode(path).rpartition("/")[2]
    is_config = part.endswith(CONFIG) and not part.endswith(".json")
    names = [view.name_of(path, dir_fd)] if is_config or part in view.last_parts else []
    try:
        os.readlink(path, dir_fd=dir_fd)
    except (OSError, ValueError):
        pass
    else:
        names.append(view.name_of(path, dir_fd, is_folder=True))
    return [name for name in names if name is not None]


def with_folder(view: View, path: Any, create: Callable[[], _Made]) -> _Made:
    """Create a file or a folder. If the job only believes that its parent exists, make that too."""
    make_way(view, path)
    try:
        return create()
    except FileNotFoundError:
        parent = view.name_of(os.path.dirname(os.fsdecode(path)), is_folder=True)
        if parent is None or not _make_missed(view, parent):
            raise
    return create()


def make_way(view: View, path: Any) -> None:
    """Make the folder that a path like `scripts/../data` goes through, if that has gone."""
    before, up, _ = os.fsdecode(path).partition("/..") if isinstance(path, _PATHS) else ("", "", "")
    folder = view.name_of(before, is_folder=True) if up and not status_of(before) else None
    if folder is not None and os.access(view.root, os.W_OK):
        _make_missed(view, folder)


def _make_missed(view: View, folder: str) -> bool:
    if is_missed := folder in view.folders and view.is_missed(folder):
        try:
            os.mkdir(view.path_of(folder))
        except FileExistsError:  # another rank has made it
            return True
    return is_missed


def _status(view: View, name: str, path: Any, real: Callable[[], os.stat_result]) -> os.stat_result:
    try:
        status = real()
    except (FileNotFoundError, NotADirectoryError):
        if name in view.files and view.leads(name, None, is_read=True):
            return _status_of_text(view, name)
        if name in view.folders and view.finds(name):
            return os.stat(view.store)
        raise
    if view.hides(name):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    is_led = name in view.files and stat.S_ISREG(status.st_mode) and view.leads(name, status)
    return _status_of_text(view, name) if is_led else status


def _status_of_text(view: View, name: str) -> os.stat_result:
    """It has a usual mode in place of the store's private one, since `shutil.copy` copies that."""
    fields: Any = os.stat(view.text_path(name)).__reduce__()[1]
    mode = stat.S_IFREG | (0o755 if view.files[name].endswith(EXECUTABLE) else 0o644)
    return os.stat_result((mode, *fields[0][1:]), fields[1])


def _listing(view: View, path: Any, real: Any, entry_of: Callable[[Any], Any]) -> Any:
    """What `real` lists. For a folder of the version, that is a list with what has gone added."""
    make_way(view, path)
    name = view.name_of("." if path is None else path, is_folder=True)
    if name is None or name not in view.folders:
        return real(path)
    try:
        found = list(real(path))
    except FileNotFoundError:
        if not view.finds(name):
            raise
        found = []
    there = {os.fsdecode(getattr(entry, "name", entry)) for entry in found}
    absent = (part for part in view.folders[name] if part not in there)
    missed = (part for part in absent if view.finds(os.path.join(name, part)))
    as_bytes = path is not None and isinstance(os.fspath(path), bytes)
    return found + [entry_of(os.fsencode(part) if as_bytes else part) for part in missed]


class _Entry:
    """An `os.DirEntry` for what has gone."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path)

    def inode(self) -> int:
        return self.stat().st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path)

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink


class _Scan:
    """What `os.scandir` returns."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def close(self, *error: object) -> None:
        self._entries = iter(())

    __exit__ = close
