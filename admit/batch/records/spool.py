"""A spool: the records of the jobs that one runner looks after, on one host with one pool.

    settings.json   the host, the variables that configure the runner, and the limits that it needs
    open/ID         a job that the runner has yet to finish with: its record and input, a line each
    closed/ID       one that has ended, or was only sent from here
    pokes/ID        empty: something has changed, so the runner should look at that job again

Hosts that share `state_dir` each have their own spools, so none writes another's record.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from admit.batch.records.conditions import FATAL, present_conditions, what_a_runner_needs
from admit.errors import ConfigError
from admit.model.claim import ID_PATTERN
from admit.model.job import FORMAT, JobInput, JobRecord, Limit
from admit.settings import Settings, as_variables
from admit.util import records
from admit.util.files import sync_folder, write_private, writing

OPEN, CLOSED, POKES = "open", "closed", "pokes"
_ID = re.compile(ID_PATTERN)
# These are read at submission, so jobs that differ only in them have one runner.
_NOT_THE_RUNNERS = "max_used", "hosts", "on", "ssh", "remote_admit", "on_start", "on_end"


class Spool:
    def __init__(
        self, path: Path, host: str, variables: Mapping[str, str], limits: Mapping[str, int | None]
    ) -> None:
        self.path, self.id, self.host, self.variables = path, path.name, host, variables
        self._limits = limits

    @property
    def limits(self) -> list[Limit]:
        """Those of its submitters' hard limits without which its jobs could be cut short."""
        return [Limit(name, value, value) for name, value in self._limits.items()]

    @staticmethod
    def for_settings(parent: Path, settings: Settings) -> "Spool":
        variables = as_variables(settings) | {
            f"ADMIT_{key.upper()}": "" for key in _NOT_THE_RUNNERS
        }
        # A new password, or the same URL from another source, is still the same pool.
        pool = re.sub(r"//.*@|\?.*", "", settings.redis_url or "")
        identity = sorted((variables | {"ADMIT_REDIS_URL": pool, "": str(parent)}).items())
        conditions = present_conditions()
        name = hashlib.sha256(ascii([identity, what_a_runner_needs(conditions)]).encode())
        limits = {limit.name: limit.hard for limit in conditions.limits if limit.name in FATAL}
        return Spool(parent / name.hexdigest()[:12], settings.host, variables, limits)

    @staticmethod
    def load(path: Path) -> "Spool | None":
        try:
            stored = records.loads((path / "settings.json").read_bytes())
            return Spool(path, stored["host"], stored["variables"], stored.get("limits", {}))
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            return None

    @property
    def lock_dir(self) -> Path:
        return Path(self.variables["ADMIT_LOCK_DIR"])

    def create(self) -> None:
        if (stored := Spool.load(self.path)) and stored.variables == self.variables:
            return
        with writing(self.path):
            for folder in (self.path, *(self.path / name for name in (OPEN, CLOSED, POKES))):
                folder.mkdir(0o700, exist_ok=True)
            sync_folder(self.path.parent)
        settings = {"format": FORMAT, "host": self.host, "variables": self.variables}
        write_private(
            self.path / "settings.json", records.dumps(settings | {"limits": self._limits})
        )

    def ids(self, part: str) -> list[str]:
        try:
            return list(filter(_ID.fullmatch, os.listdir(self.path / part)))
        except FileNotFoundError:
            return []

    def count_open(self) -> int:
        return len(os.listdir(self.path / OPEN))

    def is_open(self, job_id: str) -> bool:
        return (self.path / OPEN / job_id).exists()

    def write(self, part: str, job: JobRecord, job_input: JobInput | None) -> None:
        given = f"{records.to_text(job_input)}\n" if job_input else ""
        write_private(self.path / part / job.id, f"{records.to_text(job, format=FORMAT)}\n{given}")

    def record(self, job_id: str) -> JobRecord | None:
        """A job's record. None if it is not here, or is damaged."""
        job = records.from_text(JobRecord, self._line(job_id, 0))
        return job if job and job.id == job_id else None

    def input(self, job_id: str) -> JobInput | None:
        return records.from_text(JobInput, self._line(job_id, 1))

    def change(self, job: JobRecord) -> None:
        """Write a job's record again."""
        self.write(OPEN if self.is_open(job.id) else CLOSED, job, self.input(job.id))

    def close(self, job_id: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.rename(self.path / OPEN / job_id, self.path / CLOSED / job_id)

    def delete(self, part: str, job_id: str) -> None:
        (self.path / part / job_id).unlink(missing_ok=True)

    def poke(self, job_id: str) -> None:
        """Have the runner look at a job again. If this fails, it does so within a minute."""
        with contextlib.suppress(OSError):
            (self.path / POKES / job_id).touch(0o600)

    def take_pokes(self) -> list[str]:
        for job_id in (poked := self.ids(POKES)):
            self.delete(POKES, job_id)
        return poked

    def _line(self, job_id: str, number: int) -> bytes | None:
        # A record only ever moves from the first folder to the second, so this can't miss it.
        for part in (OPEN, CLOSED):
            path = f"{self.path}/{part}/{job_id}"
            try:
                with open(path, "rb") as file:
                    return [file.readline() for _ in range(number + 1)][number]
            except FileNotFoundError:
                continue
            except OSError as error:
                raise ConfigError(
                    f"can't read {path}: {error.strerror}", "check its disk"
                ) from None
        return None
