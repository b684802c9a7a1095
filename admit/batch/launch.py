"""Making sure that a spool has a runner, and no more than one.

The runner holds a lock in the claim folder. Whoever finds it free takes it, and starts a runner
that inherits it, so a burst of submissions starts one process.
"""

import contextlib
import fcntl
import os
import select
import subprocess
import sys

from admit.batch import logout
from admit.batch.environment import afresh
from admit.batch.folder import JobFolder
from admit.batch.spool import OPEN, Spool
from admit.claims import bell
from admit.claims.folder import ClaimFolder
from admit.errors import AdmitError, ConfigError
from admit.util.files import append_privately
from admit.util.programs import RUNNER, python_code
from admit.util.spawning import spawn
from admit.util.text import Say

_READY_WITHIN = 10.0


class RunnerLock:
    """The lock that makes a process a spool's runner."""

    def __init__(self, spool: Spool, descriptor: int = -1) -> None:
        self._folder, self.descriptor = spool.lock_dir, descriptor
        self._path = f"{spool.lock_dir}/{spool.id}.lock"

    def take(self) -> bool:
        """Returns False if another process has it."""
        with contextlib.closing(ClaimFolder(self._folder)) as folder:
            folder.open()
        while not self.is_held:
            self.close()
            try:
                self.descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                self.close()
                if isinstance(error, BlockingIOError):
                    return False
                cause = f"can't lock {self._path}: {error.strerror}"
                raise ConfigError(cause, "see `admit doctor`") from None
        return True

    @property
    def has_file(self) -> bool:
        """Whether a runner is at work, or was killed before it could clear up."""
        return os.path.isfile(self._path)

    @property
    def is_held(self) -> bool:
        """False once its file is deleted, since another process can then lock a new one."""
        return self.descriptor >= 0 and os.fstat(self.descriptor).st_nlink > 0

    def give_up(self) -> None:
        if self.is_held:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
        self.close()

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


def bell_name(spool: Spool) -> str:
    """The runner's bell is no claim's, so its name must not look like an id."""
    return f"runner-{spool.id}"


def wake(spool: Spool, say: Say, until_ready: bool = False) -> None:
    """Ring the spool's runner, or start one. A failure is only said, since the jobs are safe.

    With `until_ready`, wait for a new runner to have brought its jobs' states up to date.
    """
    try:
        with contextlib.closing(RunnerLock(spool)) as lock:
            if not lock.take():
                return bell.ring(f"{spool.lock_dir}/{bell_name(spool)}.bell")
            starter = _start_runner(spool, lock, say)
        assert starter.stdout
        with starter.stdout as ready:
            starter.wait()
            select.select([ready], [], [], _READY_WITHIN * until_ready)
    except (AdmitError, OSError) as error:
        say(f"warning: can't start the runner of your jobs ({error}); `admit jobs` tries again")


def revive(folder: JobFolder, say: Say, besides: Spool | None = None) -> None:
    """Start a runner for each of this host's spools that has work and none, as after a reboot.

    Clearing up after a killed runner is work too, or it would show as silent for ever.
    """
    for spool in folder.spools_here:
        if besides and spool.id == besides.id:
            continue
        if spool.ids(OPEN) or RunnerLock(spool).has_file:
            wake(spool, say, until_ready=True)


def _start_runner(spool: Spool, lock: RunnerLock, say: Say) -> "subprocess.Popen[bytes]":
    """Start a shell that leaves the runner behind, so that the runner is nobody's child."""
    environment = afresh(os.environ)
    environment.pop("ADMIT_REDIS_URL", None)  # the spool has it, unless a config file does
    runner = [sys.executable, "-S", "-X", "utf8", "-c", python_code(RUNNER)]
    runner += [str(spool.path), str(lock.descriptor)]
    with append_privately(spool.path / "runner.log") as log:
        return spawn(
            [
                "/bin/sh",
                "-c",
                '"$@" &',
                "sh",
                *logout.way_out(say, may_turn_linger_on=True),
                *runner,
            ],
            env=environment | dict(spool.variables),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[lock.descriptor],
            start_new_session=True,
        )
