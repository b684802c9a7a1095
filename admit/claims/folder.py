"""The claim folder, which every user of the host can write to. Nothing in it is trusted.

    ID.wait           a waiter; its modification time is its heartbeat
    ID.NONCE.hold     a claim with devices
    ID.bell ID.front  its pipe, and a second name for it at the front of the queue
    ID.UID.cancel     that user asks for it to end
    ID.preempts       this waiter names victims, so that they need not read every waiter
    KEY.use           a user's standing; see `standings`

To claim is to publish a locked file, then scan the folder, and back off on a conflict. Of two
rivals at least one sees the other, and there is no mutex that a stopped process could keep.

A scan also reads the host's `calendar`, so a booking is among the holders from the moment that it
begins, with no process to put it there.
"""

import contextlib
import errno
import fcntl
import os
import re
import stat
import time
from collections.abc import Sequence
from dataclasses import field, replace
from pathlib import Path

from admit.claims import bell, claim_file, clock_steps
from admit.claims.calendar import Calendar
from admit.claims.claim_file import ClaimFile
from admit.claims.standings import Standings
from admit.errors import ConfigError
from admit.model import booking
from admit.model.claim import ID_PATTERN, Claim
from admit.model.timings import UNRESPONSIVE_AFTER
from admit.util.clock import SMALLEST_STEP, boot_id, booted_at
from admit.util.data import Frozen, Mutable
from admit.util.files import make_shared_folder
from admit.util.users import simulated_user, user_name

_STRAY_FILE_AGE = 60.0
_KINDS = "wait|hold|bell|front|cancel|preempts|use|draft"
_NAME = re.compile(rf"({ID_PATTERN})(?:\.(\w{{1,16}}))?\.({_KINDS})")


class Posted(Frozen):
    """A claim as read from the folder, with the facts of its file."""

    claim: Claim
    path: str
    """Empty for one that is only in the calendar."""
    uid: int
    size: int
    clock_step: float = 0.0
    """What has been added to the times in its file; see `clock_steps`."""


class FolderScan(Mutable):
    """What was in the claim folder at one moment."""

    holders: dict[str, Posted] = field(default_factory=dict)
    """Live claims with devices, by id."""
    dead: dict[str, Posted] = field(default_factory=dict)
    """Claims that have ended. Each is the proof that its lease may be taken back."""
    waiters: list[Claim] = field(default_factory=list)
    """Some may have died: see `ClaimFolder.check_waiter`."""
    extras: list[tuple[str, str]] = field(default_factory=list)
    """The id and name of each bell, cancellation, mark of a preemptor and draft."""
    standings: list[str] = field(default_factory=list)
    """The names of their files."""
    calendar: Sequence[Claim] = ()
    """All of the calendar, with what has lately ended."""
    booked: list[Claim] = field(default_factory=list)
    """The bookings that have not begun, the soonest first."""

    @property
    def preemptors(self) -> list[str]:
        return [owner for owner, name in self.extras if name.endswith(".preempts")]

    @property
    def held(self) -> list[Claim]:
        return [posted.claim for posted in self.holders.values()]

    def find(self, claim_id: str) -> Claim | None:
        """The holder with this id, or the booking that is to be one."""
        if posted := self.holders.get(claim_id):
            return posted.claim
        return next((claim for claim in self.booked if claim.id == claim_id), None)

    def lately_held(self, now: float) -> list[Claim]:
        """The holders, and those that have ended and are not yet cleaned up."""
        over = (c for c in self.calendar if c.is_booking and not booking.is_live(c, now))
        dead = (posted.claim for posted in self.dead.values())
        return [*self.held, *dead, *(claim.with_ending(now, "released") for claim in over)]

    def has_cancellation(self, claim_id: str) -> bool:
        return any(owner == claim_id and name.endswith(".cancel") for owner, name in self.extras)


class ClaimFolder:
    """The claim folder, as one process reads and writes it.

    `scan`, `check_waiter`, `live_waiters` and `standings` keep caches of parsed files, so they are
    for one thread at a time. A second thread that scans needs its own `ClaimFolder`. Ringing,
    cancelling and removing are safe from any thread.
    """

    def __init__(self, path: Path, lasting: Path | None = None) -> None:
        """With no `lasting` folder, its scans have no bookings."""
        self.path = str(path)
        self.calendar = Calendar(lasting or path)
        self._reads_calendar = lasting is not None
        self.identity = ""
        """The same for all who share the folder, and different for a copy of it."""
        self.standings = Standings(self.path)
        self._descriptor = -1
        self._parsed: dict[str, Posted] = {}
        self._known_dead: set[str] = set()
        self._booted_at = booted_at()

    def open(self) -> None:
        """Make the folder if need be. Called again, it recovers from the folder's deletion."""
        try:
            make_shared_folder(Path(self.path))
            descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise self._unusable(error) from None
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # keeps systemd-tmpfiles out
        self.close()
        self._descriptor = descriptor
        status = os.fstat(descriptor)
        self.identity = f"{boot_id()}-{status.st_dev:x}-{status.st_ino:x}"

    def reopen_if_deleted(self) -> None:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self._descriptor), os.stat(self.path)):
                return
        self.open()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def post(self, claim: Claim) -> ClaimFile:
        """Publish a claim in a file that stays locked until it is closed."""
        try:
            return ClaimFile(self.path, claim)
        except OSError as error:
            raise self._unusable(error) from None

    def new_bell(self, claim_id: str) -> bell.Bell:
        try:
            return bell.Bell(self.path, claim_id)
        except OSError as error:
            raise self._unusable(error) from None

    def scan(self, with_waiters: bool = True) -> FolderScan:
        """A waiter that was read before is as it was then: `check_waiter` reads its amendments."""
        if abs(booted_at() - self._booted_at) > SMALLEST_STEP:
            self._booted_at, self._parsed, self._known_dead = booted_at(), {}, set()
        scan = FolderScan()
        names = [n for n in self._names() if with_waiters or not n.endswith(".wait")]
        holds: list[tuple[str, str]] = []
        cancelled: dict[str, str] = {}
        for name in names:
            if (known := self._parsed.get(name)) and known.claim.waiting:
                scan.waiters.append(known.claim)
            elif not (match := _NAME.fullmatch(name)):
                continue
            elif match[3] == "hold":
                holds.append((match[1], name))
            elif match[3] == "use":
                scan.standings.append(name)
            elif match[3] != "wait":
                scan.extras.append((match[1], name))
                if match[3] == "cancel":
                    cancelled[match[1]] = name
            elif seen := self._read(name):
                scan.waiters.append(seen[0].claim)
        for claim_id, name in holds:
            self._add_hold(name, cancelled.get(claim_id), scan)
        for claim_id in scan.holders:
            scan.dead.pop(claim_id, None)
        if len(self._parsed) > len(names) + 100:
            self._parsed = {name: self._parsed[name] for name in names if name in self._parsed}
            self._known_dead &= set(names)
        if self._reads_calendar:
            self.add_calendar(scan)
        return scan

    def add_calendar(self, scan: FolderScan) -> None:
        """Bring a scan up to date with the calendar. A drain's file in this folder comes first."""
        scan.calendar, scan.booked, now = self.calendar.entries(), [], time.time()
        for claim in scan.calendar:
            if not booking.is_live(claim, now):
                if claim.is_booking:
                    scan.holders.pop(claim.id, None)
            elif (claim.begins_at or 0) > now:
                scan.booked.append(claim)
            elif claim.is_booking or not (claim.id in scan.holders or claim.id in scan.dead):
                scan.holders[claim.id] = Posted(claim, "", -1, 0)

    def check_waiter(self, claim: Claim) -> Claim | None:
        """Read a waiter again. None if it is gone; `unresponsive` if its heartbeat has stopped."""
        name = f"{claim.id}.wait"
        if not (seen := self._read(name)):
            return None
        posted, locked, beat = seen
        if not locked:
            claim_file.remove(posted.path)
            return None
        # Its last beat may be from before a step of the clock, or from after it.
        age = time.time() - beat
        unresponsive = min(abs(age), abs(age - posted.clock_step)) > UNRESPONSIVE_AFTER
        return posted.claim.changed(unresponsive=True) if unresponsive else posted.claim

    def count_waiters(self) -> int:
        """How many waiters' files there are, alive or not. It opens none."""
        return sum(name.endswith(".wait") for name in self._names())

    def changed_at(self) -> int:
        """When a file last came or went, in nanoseconds. It costs one `fstat`."""
        return os.fstat(self._descriptor).st_mtime_ns

    def touch(self) -> None:
        """Move `changed_at` on, so that waiters who doze read an amendment soon."""
        with contextlib.suppress(OSError):
            os.utime(self.path)

    def mark_preemptor(self, claim_id: str, has_victims: bool) -> None:
        path = f"{self.path}/{claim_id}.preempts"
        if not has_victims:
            claim_file.remove(path)
            return
        with contextlib.suppress(OSError):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))

    def ring(self, claim_id: str) -> None:
        bell.ring(f"{self.path}/{claim_id}.bell")

    def holder_is_alive(self, claim_id: str) -> bool:
        """Whether any process listens to the claim's bell: its holder, or its stand-in."""
        return bell.has_listener(f"{self.path}/{claim_id}.bell")

    def live_waiters(self, scan: FolderScan) -> list[Claim]:
        waiters = (claim for claim in scan.waiters if claim.id not in scan.holders)
        return list(filter(None, map(self.check_waiter, waiters)))

    def ring_front(self) -> None:
        """Wake the waiters at the front of the queue, because a device may have come free."""
        with contextlib.suppress(ConfigError):
            for name in self._names():
                if name.endswith(".front"):
                    bell.ring(f"{self.path}/{name}")

    def amend(self, posted: Posted, **changes: object) -> None:
        """Amend a claim that has no process to do so."""
        try:
            with claim_file.opened(posted.path, os.O_WRONLY | os.O_APPEND) as (descriptor, _):
                claim_file.append(descriptor, changes)
        except OSError as error:
            raise self._unusable(error) from None

    def cancel(self, claim_id: str) -> None:
        """Ask a claim's holder to end it. One with no process ends by this alone."""
        path = f"{self.path}/{claim_id}.{os.geteuid()}.cancel"
        try:
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
        except OSError as error:
            raise self._unusable(error) from None
        self.ring(claim_id)

    def cancellers(self, claim_id: str) -> set[int]:
        """The uids of those who have asked for the claim to end."""
        names = (n for n in self._names() if n.startswith(claim_id) and n.endswith(".cancel"))
        return {uid for name in names if (uid := self._owner_of(name)) is not None}

    def remove_stray_files(self, scan: FolderScan) -> None:
        """Remove the bells, drafts and cancellations of claims that are gone, where allowed."""
        present = {*scan.holders, *scan.dead, *(claim.id for claim in scan.waiters)}
        for claim_id, name in scan.extras:
            if claim_id not in present:
                with contextlib.suppress(OSError):
                    # A young one may belong to a claim that is about to be published.
                    if time.time() - os.lstat(f"{self.path}/{name}").st_mtime > _STRAY_FILE_AGE:
                        os.unlink(f"{self.path}/{name}")

    def remove_all_of(self, claim_id: str) -> None:
        """Remove an ended claim's files.

        Cancellations go last. A cancelled reservation would come back to life without its own.
        """
        with contextlib.suppress(ConfigError, PermissionError):
            names = [name for name in self._names() if name.startswith(f"{claim_id}.")]
            for name in sorted(names, key=lambda name: name.endswith(".cancel")):
                with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                    os.unlink(f"{self.path}/{name}")

    def _add_hold(self, name: str, cancellation: str | None, scan: FolderScan) -> None:
        """Add a `.hold` file to the scan's live claims or to its ended ones."""
        if name in self._known_dead:
            posted = self._parsed[name]
            scan.dead[posted.claim.id] = posted
            return
        if not (seen := self._read(name)):
            return
        posted, locked, _ = seen
        claim, now = posted.claim, time.time()
        canceller = self._owner_of(cancellation) if cancellation else None
        lasts = locked if claim.until is None else now < claim.until and canceller is None
        if lasts and not claim.ended:
            scan.holders[claim.id] = posted
            return
        ended = claim.with_ending(now, "released" if canceller == posted.uid else "cancelled")
        scan.dead[claim.id] = replace(posted, claim=ended)
        if ended.ended == "died" and not claim.ended:  # a lock, once dropped, is never taken again
            # A program that is its own holder dies of its ending. A copied file proves nothing.
            if claim.being_ended and claim.folder == self.identity:
                scan.dead[claim.id] = replace(posted, claim=replace(ended, ended=claim.being_ended))
            self._parsed[name] = scan.dead[claim.id]
            self._known_dead.add(name)

    def _read(self, name: str) -> tuple[Posted, bool, float] | None:
        """A claim, whether it is locked, and its heartbeat. None for junk or a missing file."""
        path = f"{self.path}/{name}"
        try:
            with claim_file.opened(path) as (descriptor, status):
                locked = claim_file.is_locked(descriptor)
                if not locked:  # look again, since an owner writes its ending and then unlocks
                    status = os.fstat(descriptor)
                posted = self._parsed.get(name)
                if not posted or posted.size != status.st_size:
                    data = os.read(descriptor, claim_file.MAX_BYTES)
                    claim = self._checked(claim_file.parse(data), name, status.st_uid)
                    facts = path, status.st_uid, len(data), clock_steps.step_since(claim)
                    posted = self._parsed[name] = Posted(clock_steps.corrected(claim), *facts)
                # Skip a deleted file: a holder that backs off deletes, then unlocks, and is alive.
                return (posted, locked, status.st_mtime) if status.st_nlink else None
        except OSError as error:
            if error.errno in claim_file.OUR_OWN_TROUBLE:
                raise self._unusable(error) from None
        except ValueError:
            pass
        return None

    @staticmethod
    def _checked(claim: Claim, name: str, uid: int) -> Claim:
        """The claim, with the owner of its file as its user. ValueError if it belies the name."""
        if not name.startswith(f"{claim.id}.") or claim.waiting != name.endswith(".wait"):
            raise ValueError("the name and the record disagree")
        # A drain keeps its user, since it may be a copy of one made on another machine.
        if claim.is_drain or claim.user == user_name(uid):
            return claim
        if uid == os.geteuid() and simulated_user():
            return claim
        return replace(claim, user=user_name(uid))

    def _owner_of(self, name: str) -> int | None:
        try:
            status = os.lstat(f"{self.path}/{name}")
        except OSError:
            return None
        return status.st_uid if stat.S_ISREG(status.st_mode) else None

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> ConfigError:
        fix = f"run `chmod 1777 {self.path}`, or set lock_dir to one folder for all users"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            fix = "free some space there"
        elif error.errno in claim_file.OUR_OWN_TROUBLE:
            fix = "check `ulimit -n` and the health of its file system"
        elif error.errno not in (errno.EACCES, errno.EPERM) or not os.path.isdir(self.path):
            fix = "set lock_dir to one writable folder for all users"
        return ConfigError(f"can't use the claim folder {self.path}: {error.strerror}", fix)
