"""Making sure that a spool has a runner, and no more than one.

The runner holds a lock in the claim folder. Whoever finds it free takes it, and starts a runner
that inherits it, so a burst of submissions starts one process. The lock's file says which install
the runner is from. A newer or a working install deletes that file and locks a new one, and the
runner that has lost its lock leaves. Each job still starts once, since an attempt has one file.
"""

import contextlib
import fcntl
import os
import re
import select
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import admit
from admit.batch.records.conditions import out_of_reach
from admit.batch.records.folder import JobFolder
from admit.batch.records.renaming import adopt_renamed
from admit.batch.records.spool import OPEN, Spool
from admit.claims import bell
from admit.claims.folder import ClaimFolder
from admit.errors import AdmitError, ConfigError, StateAway
from admit.job.environment import afresh
from admit.util import records
from admit.util.data import Frozen
from admit.util.files import append_privately
from admit.util.spawning import detach
from admit.util.text import Say

if TYPE_CHECKING:
    from subprocess import Popen

_READY_WITHIN = 10.0


class Install(Frozen):
    """A version of admit, the files that it was started from, and the spool that it serves."""

    version: str = "0"
    paths: tuple[str, ...] = ()
    mounts: str = ""
    """Names the mount namespace. A container sees other files, and must not get the host's jobs."""

    @property
    def is_whole(self) -> bool:
        return all(map(os.path.exists, self.paths))

    def replaces(self, other: "Install") -> bool:
        """Whether a runner from the other install must give way to one from this."""
        if other == self or other.mounts not in ("", self.mounts):
            return False
        own, others = (list(map(int, re.findall(r"\d+", i.version))) for i in (self, other))
        return (own > others or not other.is_whole) and self.is_whole


def _this_install(spool: Spool) -> Install:
    mounts = os.path.basename(os.path.realpath("/proc/self/ns/mnt"))
    return Install(admit.__version__, (sys.executable, admit.__file__, str(spool.path)), mounts)


class RunnerLock:
    """The lock that makes a process a spool's runner."""

    def __init__(self, spool: Spool, descriptor: int = -1) -> None:
        self._spool, self._folder, self.descriptor = spool, spool.lock_dir, descriptor
        self._path = f"{spool.lock_dir}/{spool.id}.lock"

    def take(self, may_replace: bool = False) -> bool:
        """Returns False if another process has it, and keeps it."""
        with contextlib.closing(ClaimFolder(self._folder)) as folder:
            folder.open()
        while not self.is_held:
            self.close()
            try:
                self.descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._write_install()
            except BlockingIOError:
                if is_replaced := may_replace and _this_install(self._spool).replaces(
                    self._read_install()
                ):
                    self.give_up()
                self.close()
                return is_replaced and self.take()
            except OSError as error:
                self.close()
                cause = f"can't lock {self._path}: {error.strerror}"
                raise ConfigError(cause, "see `admit doctor`") from None
        return True

    def _write_install(self) -> None:
        with contextlib.suppress(OSError):  # on a full disk, the runner is only replaced needlessly
            text = records.to_text(_this_install(self._spool)).encode()
            os.ftruncate(self.descriptor, os.pwrite(self.descriptor, text, 0))

    def _read_install(self) -> Install:
        return records.from_text(Install, os.pread(self.descriptor, 1 << 16, 0)) or Install()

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


def ring(spool: Spool) -> None:
    bell.ring(str(spool.bell))


def wake(spool: Spool, say: Say, until_ready: bool = False, may_replace: bool = True) -> None:
    """Ring the spool's runner, or start one. A failure is only said, since the jobs are safe.

    With `until_ready`, wait for a new runner to have brought its jobs' states up to date.
    """
    if spool.is_served_elsewhere:  # that runner finds a poke within a second
        return None
    too_low = out_of_reach(spool.limits)
    try:
        with contextlib.closing(RunnerLock(spool)) as lock:
            if not lock.take(may_replace and not too_low):
                return ring(spool)
            if too_low:
                return say(
                    f"some of your jobs wait, since this shell's {too_low[0]} limit is below "
                    "theirs; run `admit jobs` in a shell without that `ulimit`"
                )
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
    with contextlib.suppress(StateAway):
        adopt_renamed(folder)
        for spool in folder.spools_here:
            if besides and (spool.id == besides.id or _is_being_submitted_to(spool)):
                continue
            if spool.ids(OPEN) or RunnerLock(spool).has_file:
                wake(spool, say, until_ready=True)


def _is_being_submitted_to(spool: Spool) -> bool:
    """Whether a job has just arrived, whose submitter is about to start the runner.

    A runner that another submitter started would have that one's groups and niceness.
    """
    with contextlib.suppress(OSError):
        age = time.time() - (spool.path / OPEN).stat().st_mtime
        return abs(age) < _READY_WITHIN and not RunnerLock(spool).has_file
    return False


def _start_runner(spool: Spool, lock: RunnerLock, say: Say) -> "Popen[bytes]":
    """Start a shell that leaves the runner behind, so that the runner is nobody's child."""
    from subprocess import PIPE

    from admit import release
    from admit.batch.hosts import systemd
    from admit.util.programs import RUNNER, python_command

    environment = afresh(os.environ)
    environment.pop("ADMIT_REDIS_URL", None)  # the spool has it, unless a config file does
    release.run_from_copy(Path(spool.variables["ADMIT_STATE_DIR"]))
    release.make_copy()
    runner = [*python_command(RUNNER, "-X", "utf8"), str(spool.path), str(lock.descriptor)]
    way_out = systemd.way_out(say, may_turn_linger_on=True)
    words = ["/bin/sh", "-c", '"$@" &', "sh", *way_out, *runner]
    environment |= spool.variables
    with _log_of(spool) as log:
        return detach(words, env=environment, stdout=PIPE, stderr=log, pass_fds=[lock.descriptor])


def _log_of(spool: Spool) -> BinaryIO:
    """The runner's log. On a read-only disk a runner goes without, since it has jobs to end."""
    try:
        return append_privately(spool.path / "runner.log")
    except OSError:
        return append_privately(os.devnull)
