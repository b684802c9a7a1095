"""One user's submitted jobs on disk, in `state_dir/jobs-USER`, which only that user can enter.

    spools/ID/        the jobs' records: see `spool.py`
    attempts/ID.N     attempt N at a job. Whoever fails to create this file does not start the job
    attempts/ID.MARK  empty: `cancel` has been asked for, or a hook has been run
    logs/ID.log       a job's output
    hooks.log         that of every hook

Nothing here is locked, so hosts can share it over NFS.
"""

import contextlib
import errno
import functools
import itertools
import os
from collections.abc import Iterable
from urllib.parse import quote

from admit.batch.records.spool import Spool
from admit.model.job import FORMAT, LOST, Attempt, JobInput, JobRecord
from admit.settings import Settings
from admit.util import records
from admit.util.files import refuse_if_anothers, sync_folder, write_private, writing
from admit.util.users import current_user

_CANCEL = "cancel"


class JobFolder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.path = settings.state_dir / f"jobs-{quote(current_user(), safe='')}"
        self._attempts = self.path / "attempts"
        self.hooks_log = self.path / "hooks.log"
        refuse_if_anothers(self.path)

    def own_spool(self) -> Spool:
        """The spool for this process's settings, made if need be.

        It raises if the disk is full, so that a host declines a job before others count on it.
        """
        with writing(self.path):
            if not self._attempts.exists():
                self.path.mkdir(0o700, parents=True, exist_ok=True)
                refuse_if_anothers(self.path)
                for name in ("spools", "logs", self._attempts.name):
                    (self.path / name).mkdir(0o700, exist_ok=True)
                sync_folder(self.path)
                sync_folder(self.path.parent)
            if (disk := os.statvfs(self.path)).f_blocks and not disk.f_bavail:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        spool = Spool.for_settings(self.path / "spools", self._settings)
        spool.create()
        return spool

    @functools.cached_property
    def spools(self) -> list[Spool]:
        """Every host's, as they were when first asked for. This host's come first."""
        found = filter(None, map(Spool.load, self.path.glob("spools/*")))
        return sorted(found, key=lambda spool: spool.host != self._settings.host)

    @property
    def spools_here(self) -> list[Spool]:
        return [spool for spool in self.spools if spool.host == self._settings.host]

    def record(self, job_id: str) -> JobRecord | None:
        return next(filter(None, (spool.record(job_id) for spool in self.spools)), None)

    def input(self, job_id: str) -> JobInput | None:
        return next(filter(None, (spool.input(job_id) for spool in self.spools)), None)

    def default_log(self, job_id: str) -> str:
        return f"{self.path}/logs/{job_id}.log"

    def latest_attempt(self, job_id: str) -> Attempt | None:
        latest = None
        for number in itertools.count(1):
            try:
                with open(f"{self._attempts}/{job_id}.{number}", "rb") as file:
                    text = file.read()
            except FileNotFoundError:
                break
            damaged = Attempt(number, LOST, self._settings.host, reason="its file is damaged")
            latest = records.from_text(Attempt, text) or damaged
        return latest

    def begin_attempt(self, job_id: str, attempt: Attempt) -> bool:
        """Create an attempt's file, durably. Returns False if someone else has."""
        return self._write_attempt(job_id, attempt, exclusive=True)

    def end_attempt(self, job_id: str, attempt: Attempt) -> None:
        self._write_attempt(job_id, attempt, exclusive=False)

    def ask_to_cancel(self, job_ids: Iterable[str]) -> None:
        if [self.mark(job_id, _CANCEL) for job_id in job_ids]:
            sync_folder(self._attempts)

    def is_cancelled(self, job_id: str) -> bool:
        """Whether someone has asked for the job to end."""
        return os.path.lexists(f"{self._attempts}/{job_id}.{_CANCEL}")

    def mark(self, job_id: str, mark: str) -> bool:
        """Put a mark on a job. Returns False if it had that one already."""
        with writing(self._attempts), contextlib.suppress(FileExistsError):
            (self._attempts / f"{job_id}.{mark}").touch(0o600, exist_ok=False)
            return True
        return False

    def delete_attempts(self, job_ids: set[str]) -> None:
        for name in os.listdir(self._attempts) if job_ids else ():
            if name.partition(".")[0] in job_ids:
                (self._attempts / name).unlink(missing_ok=True)

    def _write_attempt(self, job_id: str, attempt: Attempt, exclusive: bool) -> bool:
        text = records.to_text(attempt, format=FORMAT)
        path = self._attempts / f"{job_id}.{attempt.number}"
        return write_private(path, text, exclusive=exclusive)
