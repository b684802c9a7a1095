"""One user's submitted jobs on disk, in `state_dir/jobs-USER`, which only that user can enter.

    spools/ID/        the jobs' records: see `spool.py`
    attempts/ID.N     attempt N at a job. Whoever fails to create this file does not start the job
    attempts/ID.N.PID its sign of life, while it runs: see `life.py`
    attempts/ID.MARK  empty: `cancel` has been asked for, a hook has been run, or it was `offered`
    attempts/ID.devices  those of its latest attempt: see `granted.py`
    logs/ID.log       a job's output
    logs/ID.json      its result, if it has written one
    hooks.log         that of every hook
    catalogs/ID       which jobs have ended, to find a few among many: see `catalog.py`

Nothing here depends on a lock between hosts, so they can share it over NFS. What can't be read
raises StateAway, and is never taken to be absent. While nothing can be written here, a cancel is
`ID.UID.cancelled` in the claim folder.
"""

import contextlib
import errno
import functools
import itertools
import os
import time
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from admit.batch.records.life import Life, Signs, life_name
from admit.batch.records.spool import Spool
from admit.claims import notices
from admit.claims.folder import ClaimFolder
from admit.errors import ConfigError, StateAway
from admit.model.job import FORMAT, LOST, RUNNING, Attempt, JobInput, JobRecord
from admit.model.runner_notice import RunnerNotice
from admit.settings import Settings
from admit.util import mounts, records
from admit.util.files import (
    draft_of,
    inside,
    open_in,
    refuse_if_anothers,
    sync_folder,
    write_private,
    writing,
)
from admit.util.users import current_user

_CANCEL = "cancel"
OFFERED, WRITTEN_OFF = "offered", "written_off"
"""This host has said that it could run the job; and the job was cancelled by force."""
EXTEND = "extend"
"""The record has a longer time limit, which the job's supervisor has yet to take up."""
_AWAY_AFTER_SECONDS = 3.0
"""A runner whose folder has been deleted leaves sooner."""


class JobFolder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.path = settings.state_dir / f"jobs-{quote(current_user(), safe='')}"
        self.checksum = f"{zlib.crc32(os.fsencode(self.path)):08x}"
        self.attempts = self.path / "attempts"
        self.hooks_log = self.path / "hooks.log"
        refuse_if_anothers(self.path)

    @functools.cached_property
    def may_be_shared(self) -> bool:
        return mounts.may_be_shared(str(self.path))

    def require_present(self) -> None:
        """Raise StateAway if the folder can't be read, though a runner has jobs in it.

        A new one must not be made meanwhile: under a mount point it would be hidden, with its jobs.
        """
        deadline = time.monotonic() + _AWAY_AFTER_SECONDS
        while not os.path.isdir(self.attempts):
            claims = ClaimFolder(self.settings.lock_dir)
            runners = notices.read_all(claims, notices.RUNNER, RunnerNotice)
            own = (r for r in runners if r.user == current_user() and not r.is_silent)
            if all(runner.folder != self.checksum for runner in own):
                return
            if time.monotonic() > deadline:
                why = "it is away, unless you have moved it: then run `pkill -x admit-runner`"
                raise StateAway(self.path, why)
            time.sleep(0.1)

    def own_spool(self) -> Spool:
        """The spool for this process's settings, made if need be.

        It raises if the disk is full, so that a host declines a job before others count on it.
        """
        self.require_present()
        with writing(self.path):
            if not self.attempts.exists():
                self.path.mkdir(0o700, parents=True, exist_ok=True)
                refuse_if_anothers(self.path)
                for name in ("spools", "logs", self.attempts.name):
                    (self.path / name).mkdir(0o700, exist_ok=True)
                sync_folder(self.path)
                sync_folder(self.path.parent)
        self.require_room()
        spool = Spool.for_settings(self.path / "spools", self.settings)
        if spool.is_served_elsewhere:
            spool = Spool.for_settings(self.path / "spools", self.settings, is_apart=True)
        spool.create()
        return spool

    def require_room(self) -> None:
        with writing(self.path):
            if (disk := os.statvfs(self.path)).f_blocks and not disk.f_bavail:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def require_writable(self) -> None:
        """Raise as writing an attempt's file would."""
        with draft_of(self.attempts / "ID") as draft:
            write_private(draft, "-", in_place=True)

    @functools.cached_property
    def spools(self) -> list[Spool]:
        """Every host's, as they were when first asked for. This host's come first."""
        self.require_present()
        try:
            names = os.listdir(self.path / "spools")
            found = list(filter(None, (Spool.load(self.path / "spools" / name) for name in names)))
            os.stat(self.path)  # it has not gone away meanwhile
        except OSError as error:
            home = self.settings.state_dir
            is_unused = isinstance(error, FileNotFoundError | NotADirectoryError)
            if not is_unused or (os.path.islink(home) and not os.path.exists(home)):
                raise StateAway(self.path, error.strerror) from None
            self.require_present()
            return []
        return sorted(found, key=lambda spool: spool.runs_on != self.settings.host)

    @property
    def spools_here(self) -> list[Spool]:
        return [spool for spool in self.spools if spool.runs_on == self.settings.host]

    def record(self, job_id: str) -> JobRecord | None:
        return next(filter(None, (spool.record(job_id) for spool in self.spools)), None)

    def records_of(self, job_ids: Collection[str]) -> dict[str, JobRecord]:
        found: dict[str, JobRecord] = {}
        for spool in self.spools:
            if left := [job_id for job_id in job_ids if job_id not in found]:
                found |= spool.records_of(left)
        return found

    def input(self, job_id: str) -> JobInput | None:
        return next(filter(None, (spool.input(job_id) for spool in self.spools)), None)

    def default_log(self, job_id: str) -> str:
        return f"{self.path}/logs/{job_id}.log"

    def result_path(self, job_id: str) -> str:
        return f"{self.path}/logs/{job_id}.json"

    def latest_attempt(self, job_id: str) -> Attempt | None:
        return self.latest_attempts([job_id])[job_id]

    def latest_attempts(self, job_ids: Iterable[str]) -> dict[str, Attempt | None]:
        with inside(self.attempts) as attempts:
            return {job_id: self._latest_attempt(attempts, job_id) for job_id in job_ids}

    def begin_attempt(self, job_id: str, attempt: Attempt) -> bool:
        """Create an attempt's file, durably. Returns False if someone else has."""
        text = records.to_text(attempt, format=FORMAT)
        return write_private(self.attempts / f"{job_id}.{attempt.number}", text, exclusive=True)

    def copy_attempt(self, job_id: str, attempt: Attempt) -> None:
        """Have another host's attempt on this disk, also in place of any earlier that it lacks."""
        for number in range(1, attempt.number + 1):
            if not os.path.exists(f"{self.attempts}/{job_id}.{number}"):
                self.begin_attempt(job_id, replace(attempt, number=number))

    def end_attempt(self, job_id: str, attempt: Attempt) -> None:
        with inside(self.attempts) as attempts:
            os.stat(name := f"{job_id}.{attempt.number}", dir_fd=attempts)  # not a stand-in folder
        write_private(self.attempts / name, records.to_text(attempt, format=FORMAT), in_place=True)
        self.delete_life(job_id, attempt)

    def new_life(self, job_id: str, attempt: Attempt) -> Life:
        with writing(self.attempts):
            return Life.create(f"{self.attempts}/{life_name(job_id, attempt)}")

    def signs_of_life(self, job_id: str, attempt: Attempt) -> Signs | None:
        with inside(self.attempts) as attempts, contextlib.suppress(FileNotFoundError):
            # NFS grants an exclusive lock only to a writer, and a read-only disk has none.
            is_writable = os.access(".", os.W_OK, dir_fd=attempts)
            flags = os.O_RDWR if is_writable else os.O_RDONLY
            with open(os.open(life_name(job_id, attempt), flags, dir_fd=attempts), "rb") as file:
                return Signs.read(file.fileno())
        return None

    def delete_life(self, job_id: str, attempt: Attempt) -> None:
        with contextlib.suppress(OSError):
            os.unlink(f"{self.attempts}/{life_name(job_id, attempt)}")

    def ask_to_cancel(self, job_ids: Sequence[str]) -> bool:
        """Leave a mark on each job. Returns False if the marks are only in the claim folder."""
        try:
            if [self.mark(job_id, _CANCEL) for job_id in job_ids]:
                sync_folder(self.attempts)
        except (ConfigError, OSError):
            with contextlib.closing(ClaimFolder(self.settings.lock_dir)) as claims:
                claims.open()
            for job_id in job_ids:
                with writing(self.settings.lock_dir):
                    Path(self._passing_cancel(job_id)).touch(0o600)
            return False
        return True

    def is_cancelled(self, job_id: str) -> bool:
        """Whether someone has asked for the job to end."""
        if self.has_mark(job_id, _CANCEL):
            return True
        with contextlib.suppress(OSError):
            return os.lstat(self._passing_cancel(job_id)).st_uid == os.geteuid()
        return False

    def take_passing_cancels(self) -> list[str]:
        """The jobs here whose cancel is in the claim folder. It moves each here if it can."""
        marks = self.settings.lock_dir.glob(os.path.basename(self._passing_cancel("*")))
        named = (mark.name.partition(".")[0] for mark in marks)
        found = [job_id for job_id in named if self.is_cancelled(job_id) and self.record(job_id)]
        for job_id in found if found and self.ask_to_cancel(found) else ():
            for spool in self.spools:  # its runner may be another
                if spool.is_open(job_id):
                    spool.poke(job_id)
            with contextlib.suppress(OSError):
                os.unlink(self._passing_cancel(job_id))
        return found

    def mark(self, job_id: str, mark: str, durably: bool = False) -> bool:
        """Put a mark on a job. Returns False if it had that one already."""
        with writing(self.attempts), contextlib.suppress(FileExistsError):
            (self.attempts / f"{job_id}.{mark}").touch(0o600, exist_ok=False)
            if durably:
                sync_folder(self.attempts)
            return True
        return False

    def unmark(self, job_id: str, mark: str) -> None:
        with writing(self.attempts):
            (self.attempts / f"{job_id}.{mark}").unlink(missing_ok=True)

    def has_mark(self, job_id: str, mark: str) -> bool:
        return os.path.lexists(f"{self.attempts}/{job_id}.{mark}")

    def delete_attempts(self, job_ids: set[str], offers_before: float) -> None:
        """Delete all the files of these jobs' attempts, and the marks of old offers."""
        for name in os.listdir(self.attempts):
            job_id, _, kind = name.partition(".")
            with contextlib.suppress(FileNotFoundError):
                path = f"{self.attempts}/{name}"
                if job_id in job_ids or (
                    kind == OFFERED and os.stat(path).st_mtime < offers_before
                ):
                    os.unlink(path)

    def _passing_cancel(self, job_id: str) -> str:
        return f"{self.settings.lock_dir}/{job_id}.{os.geteuid()}.cancelled"

    def _latest_attempt(self, attempts: int, job_id: str) -> Attempt | None:
        latest = None
        for number in itertools.count(1):
            if not (found := self._read_attempt(attempts, job_id, number)):
                break
            latest = found
        if latest and latest.state == RUNNING:
            with contextlib.suppress(FileNotFoundError):
                life = os.stat(life_name(job_id, latest), dir_fd=attempts)
                return replace(latest, is_starting=not life.st_size)
            return self._read_attempt(attempts, job_id, latest.number)  # it may just have ended
        return latest

    def _read_attempt(self, attempts: int, job_id: str, number: int) -> Attempt | None:
        for is_fresh in False, True:
            if is_fresh:  # another host may have replaced the file with a longer one
                mounts.refresh(f"{self.attempts}/{job_id}.{number}")
            if not (file := open_in(attempts, f"{job_id}.{number}")):
                return None
            with file:
                if attempt := records.from_text(Attempt, file.read()):
                    return attempt
        return Attempt(number, LOST, self.settings.host, reason="its file is damaged")
