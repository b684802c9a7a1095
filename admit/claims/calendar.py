"""A host's calendar: its bookings and drains, in the folder that outlasts a reboot.

    ID.NONCE.booking  one version of a claim with no process
    calendar.lock     locked by whoever is choosing cards for a booking

A file never changes. To extend or end a claim is to add a version, since its first file may be
another user's: an admin's, or that of whoever copied it from Redis. The latest version counts.
"""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from admit.claims import claim_file
from admit.errors import AdmitError, ConfigError
from admit.model.booking import is_well_formed, latest_of
from admit.model.claim import ID_PATTERN, Claim
from admit.util import records
from admit.util.files import make_shared_folder, os_error_as, sync_folder

_NAME = re.compile(rf"{ID_PATTERN}\.\w{{1,16}}\.booking")
_ENDED_STAY_SECONDS = 7 * 86400
"""An ended claim stays this long, for Redis to hear of, and for its user's recent use."""
_LOCK_WITHIN = 10.0
_FIX = "see that it has room and the mode 1777, or set lasting_dir to one folder for all users"


class Calendar:
    """It keeps a cache of parsed files, so it is for one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._names: list[str] = []
        self._versions: dict[str, Claim] = {}
        """By file name."""
        self._unsaved: list[Claim] = []
        self._entries: Sequence[Claim] = ()
        self.agreed: object = None
        """What Redis and this calendar were like when they last agreed; see `machine.calendar`."""
        self.leased: dict[str, object] = {}
        """By id, the terms on which this process has taken a begun booking's leases."""

    def entries(self) -> Sequence[Claim]:
        """The latest version of each claim, ended ones too, the soonest first.

        It is the same object for as long as nothing has changed.
        """
        try:
            names = os.listdir(self.path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            names = []
        except OSError as error:
            raise self._unreadable(error) from None
        if names != self._names:
            known = self._versions
            found = {n: known.get(n) or self._read(n) for n in names if _NAME.fullmatch(n)}
            self._names, self._versions = names, {n: c for n, c in found.items() if c}
            if self._versions != known:
                self._settle()
        return self._entries

    def get(self, claim_id: str) -> Claim | None:
        return next((entry for entry in self.entries() if entry.id == claim_id), None)

    def put(self, claim: Claim) -> None:
        """Add a version, and wait until it is on the disk."""
        with self.drafted(claim) as publish:
            publish()

    @contextlib.contextmanager
    def drafted(self, claim: Claim) -> Iterator[Callable[[], None]]:
        """`put` in two steps. The first does all that a full disk could refuse."""
        stem = f"{self.path}/{claim.id}.{os.urandom(4).hex()}"

        def publish() -> None:
            os.rename(f"{stem}.draft", f"{stem}.booking")
            sync_folder(self.path)

        with os_error_as(ConfigError, f"can't write to {self.path}", _FIX):
            make_shared_folder(self.path)
            try:
                with open(f"{stem}.draft", "x") as file:
                    os.fchmod(file.fileno(), 0o644)
                    file.write(records.dumps(claim.to_record()))
                    file.flush()
                    os.fsync(file.fileno())
                yield publish
            finally:
                claim_file.remove(f"{stem}.draft")

    def copy(self, claim: Claim) -> None:
        """Add a version that is stored elsewhere too. If that fails, only this object has it."""
        try:
            self.put(claim)
        except ConfigError:
            self._unsaved.append(claim)
            self._settle()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other bookers out. Nothing else takes the lock, so no job waits for it."""
        path, flags = self.path / "calendar.lock", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with os_error_as(ConfigError, f"can't write to {self.path}", _FIX):
            make_shared_folder(self.path)
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644))
                path.chmod(0o644)
            descriptor = os.open(path, flags)
        try:
            deadline = time.monotonic() + _LOCK_WITHIN
            while not _lock(descriptor):
                if time.monotonic() > deadline:
                    raise AdmitError(
                        "another `admit reserve` is in the middle of a booking here",
                        "try again; if that one is suspended, resume it",
                    )
                time.sleep(0.01)
            yield
        finally:
            os.close(descriptor)

    def tidy(self, now: float) -> None:
        """Remove the versions that no longer count, where this user may."""
        latest = {entry.id: entry for entry in self.entries()}
        stuck = set()
        # An ending goes last, or an earlier version would bring its claim back to life.
        for name, claim in sorted(self._versions.items(), key=lambda v: v[1] == latest[v[1].id]):
            ended_at = claim.ended_at or claim.until or 0
            is_old = now - ended_at > _ENDED_STAY_SECONDS and claim.id not in stuck
            is_replaced = claim != latest[claim.id] and latest[claim.id] not in self._unsaved
            if is_old or is_replaced:
                try:
                    os.unlink(self.path / name)
                except OSError:
                    stuck.add(claim.id)

    def _settle(self) -> None:
        self._entries = latest_of((*self._versions.values(), *self._unsaved))

    def _read(self, name: str) -> Claim | None:
        try:
            with claim_file.opened(f"{self.path}/{name}") as (descriptor, _):
                claim = claim_file.read(descriptor)
        except ValueError:
            return None
        except OSError as error:
            if error.errno in claim_file.OUR_OWN_TROUBLE:
                raise self._unreadable(error) from None
            return None
        return claim if name.startswith(claim.id) and is_well_formed(claim) else None

    def _unreadable(self, error: OSError) -> ConfigError:
        fix = "check `ulimit -n` and the health of its file system"
        return ConfigError(f"can't read {self.path}: {error.strerror}", fix)


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
