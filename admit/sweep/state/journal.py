"""What this machine has done for a sweep: a header, then a line as each attempt starts or ends.

Without Redis it is the whole record. With Redis it is what the runner reports from, so a result
outlasts an outage and a loss of Redis's data. A sweep that is extended gets a further header.
"""

import contextlib
import fcntl
import glob
import hashlib
import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from admit.errors import AdmitError, ConfigError
from admit.model.claim import ID_PATTERN
from admit.model.sweep import DONE, FORMAT, RUNNING, Identity, TrialAttempt, too_new
from admit.settings import Settings
from admit.util import records
from admit.util.files import make_private_folder, os_error_as
from admit.util.ids import new_id
from admit.util.text import quoted
from admit.util.users import current_user

_TRIES_FOR_THE_FIRST = 15
"""A killed runner's journal is locked now and then, by the parent of its trials."""


def sweep_folder(settings: Settings, name: str) -> Path:
    """In `sweeps` or, where users share `state_dir` and another has made that, in `sweeps-USER`."""
    own_name = _file_name(name, current_user(), settings.namespace)
    usual = settings.state_dir / "sweeps" / own_name
    apart = settings.state_dir / f"sweeps-{quote(current_user(), safe='')}" / own_name
    if os.path.isdir(apart):
        return apart
    with contextlib.suppress(OSError):
        if os.stat(usual if os.path.isdir(usual) else usual.parent).st_uid != os.geteuid():
            return apart
    return usual


def sweep_files(settings: Settings, pattern: str) -> Iterator[Path]:
    """The files so named in every sweep's folder that this user can enter."""
    for home in "sweeps", f"sweeps-{quote(current_user(), safe='')}":
        for path in glob.iglob(f"{home}/*/{pattern}", root_dir=settings.state_dir):
            yield settings.state_dir / path


def journal_path(settings: Settings, name: str, slot: int = 1) -> Path:
    """Machines may share a home, so each has a file of its own."""
    return sweep_folder(settings, name) / f"{_file_name(settings.host)}.{slot}.jsonl"


def read_header(file: BinaryIO) -> tuple[str, Identity] | None:
    """The journal's id and its sweep, or None if it has not been begun."""
    line = file.readline()
    if not line.endswith(b"\n"):
        return None
    try:
        header = records.loads(line)
        if header["format"] > FORMAT:
            raise too_new(file.name)
        if re.fullmatch(ID_PATTERN, header["journal"]):
            return header["journal"], records.from_record(Identity, header)
    except (ValueError, KeyError, TypeError):
        pass
    raise ConfigError(f"{file.name} is not a sweep's journal", "move it away to start afresh")


def read_attempts(file: BinaryIO, total: int) -> Iterator[TrialAttempt]:
    """The attempts from the file's position on. Skipping junk at worst runs a trial again."""
    while (line := file.readline()).endswith(b"\n"):
        if (attempt := records.from_text(TrialAttempt, line)) and attempt.trial < total:
            yield attempt
    file.seek(-len(line), os.SEEK_CUR)


def replay(file: BinaryIO, identity: Identity, note: Callable[[TrialAttempt], None]) -> Identity:
    """Pass `note` each attempt after the first header. Returns the sweep as last extended."""
    while (line := file.readline()).endswith(b"\n"):
        if line.startswith(b'{"format"'):
            identity = records.from_text(Identity, line) or identity
        elif (attempt := records.from_text(TrialAttempt, line)) and attempt.trial < identity.total:
            note(attempt)
    file.seek(-len(line), os.SEEK_CUR)
    return identity


def read_journals(paths: Iterable[Path]) -> tuple[Identity, list[TrialAttempt]] | None:
    """The sweep that these journals are of, and each trial's latest attempt in any of them."""
    found: list[tuple[Identity, list[TrialAttempt]]] = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError, PermissionError), path.open("rb") as file:
            if header := read_header(file):
                latest: dict[int, TrialAttempt] = {}
                identity = replay(file, header[1], lambda a: latest.update({a.trial: a}))  # noqa: B023
                found.append((identity, list(latest.values())))
    if not found:
        return None
    newest = max((identity for identity, _ in found), key=lambda one: (one.epoch, one.total))
    attempts = (a for identity, some in found if identity.epoch == newest.epoch for a in some)
    in_order = sorted(attempts, key=lambda attempt: (attempt.state == DONE, attempt.number))
    return newest, list({attempt.trial: attempt for attempt in in_order}.values())


class Journal:
    """One runner's journal. Its file is locked while open, and any thread may use it."""

    def __init__(
        self, settings: Settings, name: str, wait_for_first: bool = False, slot: int | None = None
    ) -> None:
        """With `slot`, it opens the journal that has that number, or none."""
        self.slot, self._file = _open_free_slot(settings, name, wait_for_first, slot)
        self.path = self._file.name
        self._lock = threading.Lock()
        self._running: dict[str, TrialAttempt] = {}
        self._unwritten: list[TrialAttempt] = []
        self.trouble: str | None = None
        """Why the last lines could not be written. They are kept, and tried again."""
        self.result_count = 0
        self.identity: Identity | None = None
        self.id = new_id()
        if header := read_header(self._file):
            self.id, self.identity = header[0], replay(self._file, header[1], self._note)
        self._end = self._file.tell() if header else 0
        self._bookmark = self.result_count, self._end

    @property
    def running(self) -> list[TrialAttempt]:
        with self._lock:
            return list(self._running.values())

    @property
    def is_away(self) -> bool:
        """Whether its folder can't be reached for now. False if it has been deleted."""
        with contextlib.suppress(OSError):
            return not os.path.exists(self.path) and os.fstat(self._file.fileno()).st_nlink > 0
        return True

    @property
    def is_empty(self) -> bool:
        return not self.result_count and not self._running

    def is_of(self, identity: Identity, earlier: Sequence[str]) -> bool:
        """Whether it is of this definition, or of one of the `earlier` ones that this extends."""
        return bool(self.identity and self.identity.digest in (identity.digest, *earlier))

    def begin(self, identity: Identity, earlier: Sequence[str] = ()) -> None:
        """Keep what it has if that is of this sweep, extended or not. Otherwise start afresh."""
        known = self.identity
        if known and (known.digest, known.epoch) == (identity.digest, identity.epoch):
            return
        with self._lock:
            afresh = not (known and known.epoch == identity.epoch and known.digest in earlier)
            if afresh:
                self._end, self._running, self.result_count = 0, {}, 0
            with _writing(self.path):
                self._write(records.to_text(identity, format=FORMAT, journal=self.id) + "\n")
            self.identity = identity
            if afresh:
                self._bookmark = 0, self._end

    def append(self, attempt: TrialAttempt) -> None:
        with self._lock:
            self._note(attempt)
            self._unwritten.append(attempt)
            self._write_out()

    def results(self, first: int, most: int) -> list[TrialAttempt]:
        """Up to `most` ended attempts, from number `first`. Reading on in order is quick."""
        assert self.identity
        with self._lock:
            passed, position = self._bookmark if self._bookmark[0] <= first else (0, 0)
            self._file.seek(position)
            found = []
            for attempt in read_attempts(self._file, self.identity.total):
                if attempt.state != RUNNING:
                    found += [attempt] * (passed >= first)
                    passed += 1
                    if len(found) == most:
                        break
            self._bookmark = passed, self._file.tell()
            unwritten = [attempt for attempt in self._unwritten if attempt.state != RUNNING]
            return (found + unwritten[max(first - passed, 0) :])[:most]

    def flush(self) -> None:
        """Write what is still unwritten, and sync the file so that it outlasts a power cut."""
        with self._lock:
            self._write_out()
        with contextlib.suppress(OSError):
            os.fdatasync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _note(self, attempt: TrialAttempt) -> None:
        if attempt.state == RUNNING:
            self._running[attempt.token] = attempt
        else:
            self._running.pop(attempt.token, None)
            self.result_count += 1

    def _write_out(self) -> None:
        try:
            if self._unwritten:
                self._write("".join(f"{records.to_text(attempt)}\n" for attempt in self._unwritten))
            self._unwritten, self.trouble = [], None
        except OSError as error:
            self.trouble = f"can't write {self.path}: {error.strerror}"

    def _write(self, text: str) -> None:
        """Append all of the text or none of it, over any line that a crash left torn."""
        descriptor, data, written = self._file.fileno(), text.encode(), 0
        try:
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], self._end + written)
            self._end += written
        finally:
            if os.fstat(descriptor).st_size > self._end:
                os.ftruncate(descriptor, self._end)
                self._file.seek(0, os.SEEK_END)  # drops what the reader has buffered


def _open_free_slot(
    settings: Settings, name: str, wait_for_first: bool, only: int | None
) -> tuple[int, BinaryIO]:
    """Open and lock the first of this host's journals of a sweep that no runner has.

    With Redis a host may have several runners of one sweep. Without, it may have only one.
    A submitted part waits for the first, so that a host given two parts runs one at a time.
    """
    slots = itertools.chain(
        [1] * _TRIES_FOR_THE_FIRST, itertools.count(2) if settings.redis_url else ()
    )
    for slot in [only] if only else slots:
        path = journal_path(settings, name, slot)
        with _writing(path):
            if not only:
                make_private_folder(path.parent)
                path.touch(0o600)
            file = open(path, "r+b")  # noqa: SIM115 (it is returned)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait_for_first else fcntl.LOCK_NB))
        except BlockingIOError:
            file.close()
            time.sleep(0.03 if slot == 1 and not only else 0)
            continue
        except OSError:
            pass  # some network file systems have no locks
        return slot, file
    raise AdmitError(
        f"sweep {quoted(name)} is running on this host already",
        "follow it with `admit status --sweep`, or end it with `admit cancel --sweep`",
    )


def _writing(path: object) -> contextlib.AbstractContextManager[None]:
    return os_error_as(ConfigError, f"can't write {path}", "set state_dir to a writable folder")


def _file_name(text: str, *scope: str) -> str:
    """A readable file name for the text, which differs for texts that differ in any way."""
    digest = hashlib.sha256("\0".join((text, *scope)).encode(errors="replace")).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', text)[:40]}-{digest[:8]}"
