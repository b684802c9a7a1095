"""A started job's supervisor: it holds the claim, enforces the limits and writes the ending.

It is forked from the runner, which is many times quicker than starting Python, and then needs
nothing from it. So killing the runner costs nothing that runs.
"""

import contextlib
import gc
import os
import select
import signal
import sys
import tempfile
import threading
import time
import traceback
from dataclasses import replace

from admit.admission.environment import NO_GPU_VARIABLES
from admit.admission.holder import Holder
from admit.admission.limits import end_at_time_limit
from admit.batch import launch
from admit.batch.environment import unpacked
from admit.batch.folder import JobFolder
from admit.batch.spool import Spool
from admit.errors import AdmitError, ConfigError, Shortage
from admit.job.command import Command
from admit.job.foreground import Supervisor
from admit.job.signals import Interrupts
from admit.machine.machine import Machine
from admit.model.job import (
    CANCELLED,
    DONE,
    FAILED,
    JOB_VARIABLE,
    QUEUED,
    RUNNING,
    SWEEP_CANCELLED,
    Attempt,
    JobInput,
    JobRecord,
)
from admit.util import processes
from admit.util.files import append_privately
from admit.util.programs import ADMIT, python_code
from admit.util.text import printable
from admit.util.threads import start_thread

PROCESS_NAME = "admit-job"
_NOT_STARTED = "it could not be started; see its log"  # the cause would show Redis its command
_SLOW_START_SECONDS = 2.0
_CANCEL_CHECK_SECONDS = 0.25
_RETRY_SECONDS = 2.0


class _NoLog(AdmitError):
    """The job's log can't be opened, so the cause must be told some other way."""


class Supervision:
    """One attempt at a job, on a holder's devices or with none."""

    def __init__(
        self,
        machine: Machine,
        folder: JobFolder,
        spool: Spool,
        job: JobRecord,
        number: int,
        holder: Holder | None,
    ) -> None:
        self._machine, self._folder, self._spool = machine, folder, spool
        self._job, self._number, self._holder = job, number, holder
        self.pid: int | None = None

    def fork(self, runner_lock: launch.RunnerLock) -> None:
        """In the runner: start the supervisor, and wait until the job has started or failed to.

        It raises AdmitError if there was no attempt, so that the job is still queued. Either way
        the holder is no longer the caller's.
        """
        try:
            reading, writing = os.pipe()
            with open(reading, "rb", buffering=0) as pipe, open(writing, "wb", buffering=0) as end:
                if not (pid := os.fork()):
                    self._be_the_supervisor(writing, runner_lock)
                self.pid = pid
                end.close()
                # A job's own folder may hang, and that must not hold up the other jobs.
                while not select.select([pipe], [], [], _SLOW_START_SECONDS)[0]:
                    latest = self._folder.latest_attempt(self._job.id)
                    if latest and latest.number >= self._number:
                        return
                complaint = pipe.read(4096).decode(errors="replace")
        except OSError as error:
            if self._holder and not self.pid:
                self._holder.release("released")
            raise Shortage(f"can't start a job: {error.strerror}", "check `ulimit -a`") from None
        if complaint:
            raise ConfigError(complaint)

    def _be_the_supervisor(self, pipe: int, runner_lock: launch.RunnerLock) -> None:
        """The whole life of the forked process. It never returns."""
        try:
            gc.freeze()  # nothing of the runner's is ever finalised here
            os.setsid()
            processes.rename_this_process(PROCESS_NAME)
            claims = self._holder.descriptors if self._holder else ()
            _close_all_but(pipe, runner_lock.descriptor, *claims)
            try:
                attempt, job_input = self._begin_attempt()
            except AdmitError as error:
                os.write(pipe, str(error).encode(errors="replace"))
                return
            # Until now no new runner could start, and tell the pool that the job has no attempt.
            runner_lock.close()
            if attempt:
                self._record(self._run(attempt, job_input, pipe))
        except BaseException:
            traceback.print_exc()
        finally:
            if self._holder:
                self._holder.release("released")
            os._exit(0)

    def _begin_attempt(self) -> tuple[Attempt | None, JobInput]:
        """Create the attempt's file. The attempt is None if another process has done that."""
        job, holder = self._job, self._holder
        if not (job_input := self._spool.input(job.id)):
            raise ConfigError(f"the record of {job.id} is damaged", "cancel it")
        self._machine.folder.open()  # its descriptor was the runner's
        if holder:
            holder.adopt(job.id, job.name)
        attempt = Attempt(
            self._number,
            RUNNING,
            self._machine.settings.host,
            claim=holder.claim.id if holder else None,
            supervisor=processes.identity(os.getpid()),
            started_at=time.time(),
        )
        return attempt if self._folder.begin_attempt(job.id, attempt) else None, job_input

    def _run(self, attempt: Attempt, job_input: JobInput, pipe: int) -> Attempt:
        """Run the job, release its devices, and return the attempt as it ended."""
        job, holder, reason = self._job, self._holder, None
        try:
            # A cancel leaves its mark and then looks for an attempt, so one sees the other.
            supervisor = None if self._folder.is_cancelled(job.id) else self._start(job_input)
        except AdmitError as error:
            _say(str(error))
            ending, status = "failed", error.exit_status
            reason = error.cause if isinstance(error, _NoLog) else _NOT_STARTED
        else:
            os.close(pipe)
            ending, status = supervisor.wait() if supervisor else ("cancelled", -signal.SIGTERM)
        ended_at = time.time()
        if holder:
            holder.release(ending)
        if ending == "finished":
            state = DONE
        elif ending == "cancelled" or self._folder.is_cancelled(job.id):
            state = CANCELLED
        elif job.sweep and status > 0:  # a part runs again only if something has killed it
            state = CANCELLED if status == SWEEP_CANCELLED else FAILED
        else:
            state = QUEUED if attempt.number <= job.retries else FAILED
        return replace(
            attempt,
            state=state,
            ended_at=ended_at,
            ending=ending,
            exit_status=status if status >= 0 else None,
            signal=-status if status < 0 else None,
            reason=reason,
        )

    def _start(self, job_input: JobInput) -> Supervisor:
        job, holder, machine = self._job, self._holder, self._machine
        os.umask(job.umask)
        self._redirect(job_input)
        machine.say = _say
        if self._number > 1:
            _say("resuming" if job.sweep else f"attempt {self._number} of {job.retries + 1}")
        try:
            os.chdir(job.folder)
        except OSError as error:
            raise ConfigError(f"can't enter {job.folder}: {error.strerror}") from None
        environment = {"PYTHONUNBUFFERED": "1"} | unpacked(job_input.variables)
        if not job.sweep:  # whose trials get devices of their own
            environment |= holder.variables if holder else NO_GPU_VARIABLES
        environment |= {JOB_VARIABLE: job.id, "ADMIT_JOB_NAME": job.name}
        environment["ADMIT_ATTEMPT"] = str(self._number)
        part = [sys.executable, "-S", "-c", python_code(ADMIT), "_part", str(self._spool.path)]
        command = Command(part if job.sweep else job.command, environment)
        supervisor = Supervisor(command, Interrupts(), job.request.kill_after, machine)
        if holder:
            holder.keep(supervisor.end)
        else:
            end_at_time_limit(job.request.time_limit, supervisor.end, threading.Event())
            start_thread("cancel", lambda: self._end_when_cancelled(supervisor))
        supervisor.start(environment, holder)
        return supervisor

    def _redirect(self, job_input: JobInput) -> None:
        """Give this process the job's input and its log, for the job to inherit."""
        path = self._job.log or self._folder.default_log(self._job.id)
        try:
            with open(path, "ab") if self._job.log else append_privately(path) as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            if job_input.stdin is not None:
                with tempfile.TemporaryFile() as file:
                    file.write(os.fsencode(job_input.stdin))
                    file.seek(0)
                    os.dup2(file.fileno(), 0)
        except OSError as error:
            raise _NoLog(f"its log can't be written: {error.strerror}") from None

    def _end_when_cancelled(self, supervisor: Supervisor) -> None:
        """Watch for the mark of a cancel. A job with no claim has no bell to hear it by."""
        while not self._folder.is_cancelled(self._job.id):
            time.sleep(_CANCEL_CHECK_SECONDS)
        supervisor.end("cancelled", "cancelled")

    def _record(self, attempt: Attempt) -> None:
        """Write the ending, waiting for as long as the disk is full, and tell the runner."""
        while self._spool.path.exists():
            with contextlib.suppress(ConfigError):
                self._folder.end_attempt(self._job.id, attempt)
                self._spool.poke(self._job.id)
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                launch.wake(self._spool, _say)
                return
            time.sleep(_RETRY_SECONDS)


def _close_all_but(*kept: int) -> None:
    """Let go of the runner's files, whose locks must end with it.

    Their numbers stay taken, by /dev/null, since the runner's objects may yet close them.
    """
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in kept:
            os.dup2(0, descriptor, inheritable=False)


def _say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"admit: {printable(message)}\n".encode(errors="backslashreplace"))
