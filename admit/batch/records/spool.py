"""A spool: the records of the jobs that one runner looks after, on one host with one pool.

    settings.json   the host, the variables that configure the runner, and the limits that it needs
    open/ID         a job that the runner has yet to finish with: its record and input, a line each
    closed/ID       one that has ended, or was only sent from here
    closings        what has lately come into `closed`, or gone: see `closings.py`
    pokes/ID        empty: something has changed, so the runner should look at that job again
    turn            the `turn` of the latest job
    runner.alive    locked by the runner, and names its claim folder, which a container may lack

Hosts that share `state_dir` each have their own spools, so none writes another's record.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from admit.batch.records.closings import CAME, WENT, Closings, stamp_of
from admit.batch.records.conditions import FATAL, present_conditions, what_a_runner_needs
from admit.model.claim import ID_PATTERN
from admit.model.job import FORMAT, JobInput, JobRecord, Limit
from admit.settings import Settings, as_variables
from admit.util import clock, records
from admit.util.files import (
    inside,
    is_locked,
    sync_folder,
    write_all_private,
    write_private,
    writing,
)

OPEN, CLOSED, POKES = "open", "closed", "pokes"
_TURN_STEP = 0.001
_BUFFER_BYTES = 4096
_ID = re.compile(ID_PATTERN)
# These are read at submission, so jobs that differ only in them have one runner.
_NOT_THE_RUNNERS = "max_used", "hosts", "on", "ssh", "remote_admit", "on_start", "on_end"


class Spool:
    def __init__(
        self, path: Path, host: str, variables: Mapping[str, str], limits: Mapping[str, int | None]
    ) -> None:
        self.path, self.id, self.variables = path, path.name, variables
        self.host = host
        """The name by which its jobs know this host, even once the host has another."""
        self._limits = limits

    @property
    def limits(self) -> list[Limit]:
        """Those of its submitters' hard limits without which its jobs could be cut short."""
        return [Limit(name, value, value) for name, value in self._limits.items()]

    @staticmethod
    def for_settings(parent: Path, settings: Settings, is_apart: bool = False) -> "Spool":
        """`is_apart` for one that no container or machine of the same name shares."""
        variables = as_variables(settings) | {
            f"ADMIT_{key.upper()}": "" for key in _NOT_THE_RUNNERS
        }
        # A new password, or the same URL from another source, is still the same pool.
        pool = re.sub(r"//.*@|\?.*", "", settings.redis_url or "")
        telling = variables | {"ADMIT_REDIS_URL": pool, "": str(parent)}
        del telling["ADMIT_LASTING_DIR"]  # it goes with the claim folder
        identity = sorted(telling.items())
        identity += [("apart", _place_of(settings.lock_dir))] * is_apart
        conditions = present_conditions()
        name = hashlib.sha256(ascii([identity, what_a_runner_needs(conditions)]).encode())
        limits = {limit.name: limit.hard for limit in conditions.limits if limit.name in FATAL}
        return Spool(parent / name.hexdigest()[:12], settings.host, variables, limits)

    @staticmethod
    def load(path: Path) -> "Spool | None":
        try:
            stored = records.loads((path / "settings.json").read_bytes())
            variables = stored["variables"] | {"ADMIT_STATE_DIR": str(path.parents[2])}  # if moved
            return Spool(path, stored["host"], variables, stored.get("limits", {}))
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None

    @property
    def closings(self) -> Closings:
        return Closings(self.path / CLOSED)

    @property
    def runs_on(self) -> str:
        """Its host's present name."""
        return self.variables["ADMIT_HOST"]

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
        self._save()

    def rename_host(self, name: str) -> None:
        self.variables = {**self.variables, "ADMIT_HOST": name}
        self._save()

    def next_turns(self, now: float, count: int = 1) -> list[float]:
        """Times for `JobRecord.turn`, which are after the last."""
        with contextlib.suppress(OSError):
            descriptor = os.open(self.path / "turn", os.O_RDWR | os.O_CREAT, 0o600)
            with open(descriptor, "r+b", buffering=0) as file:
                with contextlib.suppress(ValueError):
                    now = max(now, float(file.read()) + _TURN_STEP)
                os.pwrite(descriptor, b"%20.6f" % (now + (count - 1) * _TURN_STEP), 0)
        return [now + number * _TURN_STEP for number in range(count)]

    def show_runner(self) -> None:
        """Have `has_runner` say so for as long as this process lives."""
        with contextlib.suppress(OSError):
            alive = os.open(self.path / "runner.alive", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(alive, fcntl.LOCK_SH)
            os.write(alive, _place_of(self.lock_dir).ljust(80).encode())

    @property
    def has_runner(self) -> bool:
        return self._runners_place() is not None

    @property
    def is_served_elsewhere(self) -> bool:
        """Whether its runner is in a container, or on a machine, that has this host's name."""
        place = self._runners_place()
        return bool(place and place != _place_of(self.lock_dir)) and not self.bell.exists()

    @property
    def bell(self) -> Path:
        return self.lock_dir / f"{self.bell_name}.bell"

    @property
    def bell_name(self) -> str:
        """The runner's bell is no claim's, so its name must not look like an id."""
        return f"runner-{self.id}"

    def ids(self, part: str) -> list[str]:
        with inside(self.path) as spool, contextlib.suppress(FileNotFoundError):
            folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY, dir_fd=spool)
            try:
                return list(filter(_ID.fullmatch, os.listdir(folder)))
            finally:
                os.close(folder)
        return []

    def require_present(self) -> None:
        with inside(self.path):
            pass

    def count_open(self) -> int:
        return len(os.listdir(self.path / OPEN))

    def is_open(self, job_id: str) -> bool:
        with inside(self.path) as spool, contextlib.suppress(FileNotFoundError):
            return bool(os.stat(f"{OPEN}/{job_id}", dir_fd=spool))
        return False

    def write(self, part: str, jobs: Sequence[JobRecord], job_input: JobInput | None) -> None:
        """Write the records of jobs that have one input. If the disk fills up, none is there."""
        given = f"{records.to_text(job_input)}\n" if job_input else ""
        texts = ((job.id, f"{records.to_text(job, format=FORMAT)}\n{given}") for job in jobs)
        with self._noted(part, CAME, (job.id for job in jobs)):
            write_all_private(self.path / part, ((name, text.encode()) for name, text in texts))

    def record(self, job_id: str) -> JobRecord | None:
        """A job's record, by the clock as it is now set. None if it is not here, or is damaged."""
        return self.records_of([job_id]).get(job_id)

    def records_of(self, job_ids: Iterable[str]) -> dict[str, JobRecord]:
        """The same for many jobs, by id."""
        found, step_since = {}, functools.cache(clock.step_since)
        with inside(self.path) as spool:
            for job_id in job_ids:
                job = records.from_text(JobRecord, _line(spool, job_id, 0))
                if job and job.id == job_id:
                    step = step_since(job.clock)
                    found[job_id] = _after_step(job, step) if step else job
        return found

    def input(self, job_id: str) -> JobInput | None:
        with inside(self.path) as spool:
            return records.from_text(JobInput, _line(spool, job_id, 1))

    def change(self, job: JobRecord) -> None:
        """Write a job's record again."""
        self.write(OPEN if self.is_open(job.id) else CLOSED, [job], self.input(job.id))

    def close(self, job_id: str) -> None:
        before = stamp_of(self.path / CLOSED)
        with inside(self.path) as spool, contextlib.suppress(FileNotFoundError):
            os.rename(f"{OPEN}/{job_id}", f"{CLOSED}/{job_id}", src_dir_fd=spool, dst_dir_fd=spool)
            self.closings.note(before, stamp_of(self.path / CLOSED), CAME, [job_id])

    def delete(self, part: str, job_id: str) -> None:
        with self._noted(part, WENT, [job_id]):
            (self.path / part / job_id).unlink(missing_ok=True)

    def poke(self, job_id: str) -> None:
        """Have the runner look at a job again. If this fails, it does so within a minute."""
        with contextlib.suppress(OSError):
            (self.path / POKES / job_id).touch(0o600)

    def take_pokes(self) -> list[str]:
        for job_id in (poked := self.ids(POKES)):
            with contextlib.suppress(OSError):  # on a read-only disk it is taken again and again
                self.delete(POKES, job_id)
        return poked

    @contextlib.contextmanager
    def _noted(self, part: str, sign: str, job_ids: Iterable[str]) -> Iterator[None]:
        """Note in `closings` what the block does, unless a runner may have closed a job meanwhile.

        The line would then pass for the whole change, and an earlier release's runner writes none.
        """
        if part != CLOSED:
            yield
            return
        of_open, before = stamp_of(self.path / OPEN), stamp_of(self.path / CLOSED)
        yield
        after = stamp_of(self.path / CLOSED)
        if stamp_of(self.path / OPEN) == of_open:
            self.closings.note(before, after, sign, job_ids)

    def _runners_place(self) -> str | None:
        with contextlib.suppress(OSError), (self.path / "runner.alive").open("r+b") as file:
            return file.read().decode().strip() if is_locked(file.fileno()) else None
        return None

    def _save(self) -> None:
        settings = {"format": FORMAT, "host": self.host, "variables": self.variables}
        text = records.dumps(settings | {"limits": self._limits})
        write_private(self.path / "settings.json", text, in_place=True)


def _line(spool: int, job_id: str, number: int) -> bytes | None:
    # A record only ever moves from the first folder to the second, so this can't miss it.
    for part in (OPEN, CLOSED):
        try:
            descriptor = os.open(f"{part}/{job_id}", os.O_RDONLY, dir_fd=spool)
        except FileNotFoundError:
            continue
        with open(descriptor, "rb", buffering=_BUFFER_BYTES) as file:
            if number:
                file.readline()
            return file.readline()
    return None


def _after_step(job: JobRecord, step: float) -> JobRecord:
    begin_at = job.begin_at and job.begin_at + step * (job.begin_delay is not None)
    return replace(job, queued_at=job.arrived_at + step, begin_at=begin_at, clock=clock.setting())


def _place_of(lock_dir: Path) -> str:
    """Tells a claim folder from another that has its path."""
    with contextlib.suppress(OSError):
        status = lock_dir.stat()
        return f"{clock.boot_id()} {status.st_dev} {status.st_ino}"
    return "none yet"
