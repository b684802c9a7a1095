"""Reading the text files that people write, and writing small files safely."""

import contextlib
import errno
import fcntl
import io
import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from admit.errors import AdmitError, ConfigError, DiskFull, StateAway

MAX_TOML_BYTES = 1 << 20
DRAFT = ".draft-"
"""How the name of a file begins while it is being written."""
_SYNCS_AT_ONCE = 16
_umask_lock = threading.Lock()


def as_text(file: io.BufferedReader) -> io.TextIOWrapper:
    """A file as any editor saves it: UTF-8 or UTF-16, with or without a BOM, any line ending."""
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)))


def read_small_text(path: Path) -> str | None:
    """The text of a settings file, or None if there is no such file."""
    try:
        with path.open("rb") as file, as_text(file) as reader:
            text = reader.read(MAX_TOML_BYTES + 1)
        if len(text.encode()) > MAX_TOML_BYTES:
            raise ConfigError(f"{path} is larger than 1 MiB", "is it the right file?")
        return text
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if not os.path.lexists(path):  # another user's home, as under `su`
            return None
        raise ConfigError(f"can't read {path}: {error.strerror}", "fix or remove it") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text", "save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any] | None:
    if (text := read_small_text(path)) is None:
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}", 'write lines like key = "value"'
        ) from None


def write_private(
    path: Path, text: str | Iterable[bytes], *, exclusive: bool = False, in_place: bool = False
) -> bool:
    """Write a file that only its owner can read, in one step, and wait until it is on the disk.

    If `exclusive`, it replaces nothing, and returns False if the file is there. With that or
    `in_place` it makes no folder, since one that is missing may be on a disk that will be back.
    """
    if makes_folder := not exclusive and not in_place:
        path = path.resolve()  # a dotfile manager's link stays a link
    with draft_of(path) as draft:
        if makes_folder:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "wb") as file:
            file.writelines([text.encode()] if isinstance(text, str) else text)
            file.flush()
            os.fsync(descriptor)
        if exclusive:
            with contextlib.suppress(FileExistsError):
                os.link(draft, path)
            if draft.stat().st_nlink == 1:  # NFS can report an error for a link that it made
                return False
        else:
            draft.replace(path)
        sync_folder(path.parent)
        return True


def write_all_private(folder: Path, files: Iterable[tuple[str, bytes]]) -> None:
    """Write files, given by name and contents, as `write_private` does `in_place`.

    None takes its name until all are on the disk, and they take them in their order.
    """
    stem, drafts = f"{folder}/{DRAFT}{os.urandom(4).hex()}", dict[str, str]()
    try:
        with writing(folder):
            for name, data in files:
                drafts[name] = draft = f"{stem}-{name}"
                with open(draft, "wb", opener=private_opener) as file:
                    file.write(data)
            _sync(list(drafts.values()))
            for name in list(drafts):
                os.replace(drafts[name], f"{folder}/{name}")
                del drafts[name]
            sync_folder(folder)
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                os.unlink(draft)


def _sync(paths: Sequence[str]) -> None:
    """Wait until files are on the disk. A disk commits together what it is asked for together."""

    def sync(some: Sequence[str]) -> None:
        for path in some:
            with open(path, "rb", buffering=0) as file:
                os.fsync(file)

    if len(paths) <= _SYNCS_AT_ONCE:
        sync(paths)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(sync, (paths[first::_SYNCS_AT_ONCE] for first in range(_SYNCS_AT_ONCE))))


@contextlib.contextmanager
def inside(folder: Path | str) -> Iterator[int]:
    """A folder's descriptor, for `dir_fd`. Any OSError that leaves the block becomes StateAway.

    So a file that is not found by it is really not there, and its disk is.
    """
    try:
        descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
    except OSError as error:
        raise StateAway(folder, error.strerror) from None


def open_in(folder: int, name: str) -> BinaryIO | None:
    """A file to read, or None if the folder has none of that name."""
    with contextlib.suppress(FileNotFoundError):
        return open(os.open(name, os.O_RDONLY, dir_fd=folder), "rb")
    return None


def is_locked(descriptor: int) -> bool:
    """Whether another process has a lock on the file. False where the disk has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def private_opener(path: str, flags: int) -> int:
    """An `opener` by which a new file is its owner's alone."""
    return os.open(path, flags, 0o600)


def append_privately(path: Path | str) -> BinaryIO:
    """Open a log, which if new only its owner can read."""
    return open(path, "ab", buffering=0, opener=private_opener)


def make_private_folder(path: Path) -> None:
    """Make a folder that only its owner can enter, or close one that is there."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # some file systems have no modes
        path.chmod(0o700)


def make_shared_folder(folder: Path) -> None:
    """Make a folder in which every user can keep files of their own, unless it is there."""
    if os.path.lexists(folder):
        return
    for path, mode in (*((parent, 0o755) for parent in reversed(folder.parents)), (folder, 0o1777)):
        if not os.path.lexists(path):
            with contextlib.suppress(FileExistsError):
                os.mkdir(path, mode)
                os.chmod(path, mode)  # whatever the umask: every user must get in


def refuse_if_anothers(folder: Path) -> None:
    """Raise if someone else could have put commands in a folder of the user's state."""
    try:
        status = folder.stat()
    except OSError:
        return
    if status.st_uid != os.geteuid():
        raise ConfigError(f"{folder} is another user's", "set state_dir to a folder of yours")
    if status.st_mode & 0o022:
        raise ConfigError(f"others can write in {folder}", "check it, then `chmod 700` it")


def present_umask() -> int:
    """It is read from /proc if it is there, since `os.umask` changes it under other threads."""
    with contextlib.suppress(OSError, IndexError), open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"Umask:")[2].split()[0], 8)
    with _umask_lock:
        os.umask(umask := os.umask(0o077))
    return umask


def sync_folder(folder: Path) -> None:
    """Wait until the names in a folder are on the disk, on file systems that can say so."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    with contextlib.suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)


@contextlib.contextmanager
def os_error_as(kind: type[AdmitError], cause: str, fix: str = "") -> Iterator[None]:
    """Raise this for an OSError in the block, with the system's own words after the cause."""
    try:
        yield
    except OSError as error:
        raise kind(f"{cause}: {error.strerror}", fix) from None


@contextlib.contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Raise ConfigError for an OSError in a block that writes this file or folder."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "free some space there" if full else "make its folder writable"
        kind = DiskFull if full else ConfigError
        raise kind(f"can't write {path}: {error.strerror}", fix) from None


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A name under which to write a file before it takes its place. What is left is deleted."""
    draft = path.with_name(f"{DRAFT}{os.urandom(4).hex()}")
    try:
        with writing(path):
            yield draft
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def make_whole_folder(folder: Path, files: Mapping[str, bytes], executable: bool = False) -> None:
    """Make a folder with these files, durably and in one step, unless it is there already.

    It raises OSError on failure.
    """
    if folder.exists():
        return
    import shutil

    draft = folder.with_name(f"{DRAFT}{os.urandom(4).hex()}")
    try:
        for name, data in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            with (draft / name).open("wb") as file:
                file.write(data)
                file.flush()
                if executable:
                    os.fchmod(file.fileno(), 0o700)
                os.fsync(file)
        with contextlib.suppress(OSError):  # another process has made it
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def current_folder() -> str:
    """This process's folder as its shell names it, links and all. It raises if that has gone."""
    try:
        folder, named = os.getcwd(), os.environ.get("PWD", "")
    except OSError:
        raise ConfigError("the current folder has been deleted", "cd to another") from None
    with contextlib.suppress(OSError):
        if (
            os.path.isabs(named)
            and named == os.path.normpath(named)
            and os.path.samefile(named, ".")
        ):
            return named
    return folder
