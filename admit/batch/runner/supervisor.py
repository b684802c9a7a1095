"""A started job's supervisor: it holds the claim, enforces the limits and writes the ending.

It is forked from the runner (see `forks.py`), and once it has its job needs nothing from it. So
killing the runner costs nothing that runs.
"""

import contextlib
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from admit.admission.environment import no_gpu_variables
from admit.admission.holder import Holder
from admit.admission.limits import end_at_time_limit
from admit.batch.hosts import launch
from admit.batch.records.conditions import way_to, what_it_cannot_have
from admit.batch.records.folder import JobFolder
from admit.batch.records.spool import Spool
from admit.batch.runner.verdicts import state_after
from admit.errors import AdmitError, ConfigError, DiskFull
from admit.job.command import Command
from admit.job.environment import unpacked
from admit.job.foreground import Supervisor
from admit.job.signals import Interrupts
from admit.machine.machine import Machine
from admit.model.code import ALL_CONFIG
from admit.model.job import JOB_VARIABLE, Attempt, JobInput, JobRecord
from admit.model.outcome import Outcome
from admit.snapshot.reach import Reach
from admit.snapshot.running import AttemptFromSnapshot, FromSnapshot
from admit.util.files import append_privately, os_error_as
from admit.util.programs import ADMIT, python_command
from admit.util.speech import say_now
from admit.util.threads import start_thread

PROCESS_NAME = "admit-job"
_NOT_STARTED = "it could not be started; see its log"  # the cause would show Redis its command
_CANCEL_CHECK_SECONDS = 0.25
_HANDOVER_SECONDS = 0.02
_RETRY_SECONDS = 2.0


class _NoLog(AdmitError):
    """The job has no log yet, so the cause must be told some other way."""


class Supervision:
    """One attempt at a job, on a holder's devices or with none."""

    def __init__(
        self,
        machine: Machine,
        folder: JobFolder,
        spool: Spool,
        job: JobRecord,
        attempt: Attempt,
        holder: Holder | None,
    ) -> None:
        self._machine, self._folder, self._spool = machine, folder, spool
        self._job, self._attempt, self._holder = job, attempt, holder
        self._from_snapshot: AttemptFromSnapshot | None = None

    def carry_out(self, channel: socket.socket) -> None:
        """Get ready while the runner creates the attempt's file, and run the job if it has.

        The channel is closed once the job runs.
        """
        try:
            start: Callable[[], Supervisor] | AdmitError
            try:
                start = self._prepare()
            except AdmitError as error:
                start = error
            if channel.recv(1) or self._attempt_is_on_disk():
                self._record(attempt := self._run(start, channel))
                if self._from_snapshot:
                    self._from_snapshot.clean_up(attempt.is_last)
        finally:
            if self._holder:
                self._holder.release("released")

    def _attempt_is_on_disk(self) -> bool:
        """Whether the runner, which has said nothing, made the file and was then killed."""
        return self._folder.latest_attempt(self._job.id) == self._attempt

    def _run(self, start: Callable[[], Supervisor] | AdmitError, channel: socket.socket) -> Attempt:
        """Run the job, release its devices, and return the attempt as it ended."""
        job, attempt, holder, reason = self._job, self._attempt, self._holder, None
        if attempt.number > 1:
            tries = f"attempt {attempt.tries} of {job.retries + 1}"
            say_now("resuming" if job.sweep or attempt.tries == 1 else tries)
        try:
            if isinstance(start, AdmitError):
                raise start
            # A cancel leaves its mark and then looks for an attempt, so one sees the other.
            supervisor = None if self._folder.is_cancelled(job.id) else start()
        except AdmitError as error:
            say_now(str(error))
            outcome = Outcome("failed", error.exit_status)
            reason = error.cause if isinstance(error, _NoLog) else _NOT_STARTED
        else:
            channel.close()
            outcome = supervisor.wait() if supervisor else Outcome("cancelled", -signal.SIGTERM)
        ended_at, attempt = time.time(), self._with_its_code(attempt, outcome)
        if holder:
            holder.release(outcome.ending)
            time.sleep(_HANDOVER_SECONDS)  # leave the CPU and the disk to the next job's start
        return replace(
            attempt,
            state=state_after(job, attempt, outcome, self._folder.is_cancelled(job.id)),
            ended_at=ended_at,
            ending=outcome.ending,
            exit_status=outcome.exit_status,
            signal=outcome.signal,
            reason=reason,
        )

    def _with_its_code(self, attempt: Attempt, outcome: Outcome) -> Attempt:
        """The attempt with what it has read and written. The next job to start may need to know."""
        if not self._from_snapshot:
            return replace(attempt, written=(*(attempt.written or ()), ALL_CONFIG))
        code, written = self._from_snapshot.end(not outcome.status)
        return replace(attempt, changed=code.changed, written=written)

    def _prepare(self) -> Callable[[], Supervisor]:
        """Do all but start the job, and return what does that."""
        job, holder, machine = self._job, self._holder, self._machine
        if not (job_input := self._spool.input(job.id)):
            raise _NoLog("its record is damaged")
        os.umask(job.umask)
        self._redirect(job_input)
        machine.say = say_now
        with os_error_as(ConfigError, f"can't enter {job.folder}"):
            os.chdir(job.folder)
        environment = {"PYTHONUNBUFFERED": "1"} | unpacked(job_input.variables)
        if not job.sweep:  # whose trials get devices of their own
            environment |= holder.variables if holder else no_gpu_variables(environment)
        environment |= {JOB_VARIABLE: job.id, "ADMIT_JOB_NAME": job.name}
        environment["ADMIT_ATTEMPT"] = str(self._attempt.number)
        if "PWD" in environment:
            environment["PWD"] = job.folder
        words: Sequence[str] = job.command
        conditions = job_input.conditions
        if job.sweep:
            words = (*python_command(ADMIT), "_part", str(self._spool.path))
        elif job.snapshot:
            source = FromSnapshot(machine.settings, job.snapshot, job.folder)
            reach = source.reach(words, environment, job_input.stdin)
            source.changed_lately()
        supervisor = Supervisor(Interrupts(), job.request.kill_after, machine)
        if holder:
            holder.keep(supervisor.end)
        else:
            end_at_time_limit(job.request.time_limit, supervisor.end, threading.Event())
            start_thread("cancel", lambda: self._end_when_cancelled(supervisor))

        def start() -> Supervisor:
            nonlocal words, environment
            if job.snapshot and not job.sweep:
                words, environment = self._begin(source, reach, environment)
            if conditions and (lacks := what_it_cannot_have(conditions)):
                say_now(f"its runner was restarted from a shell without its {', '.join(lacks)}")
            command = Command(words, environment, programs=job.programs)
            supervisor.start(
                command, environment, holder, way_to(conditions) if conditions else None
            )
            return supervisor

        return start

    def _begin(
        self, source: FromSnapshot, reach: Reach, environment: dict[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """The command and its environment. If the attempt's file has filled the disk, it waits."""
        job, attempt = self._job, self._attempt
        begun = AttemptFromSnapshot(source, job.id, attempt.number, reach, attempt.written or ())
        while not self._from_snapshot:
            try:
                command = begun.begin(job.command, environment, self._log_path, is_awaited=True)
                self._from_snapshot = begun
            except DiskFull:
                if self._folder.is_cancelled(job.id):
                    raise
                time.sleep(_RETRY_SECONDS)
        if begun.remark:
            say_now(begun.remark)
        return command

    @property
    def _log_path(self) -> str:
        return self._job.log or self._folder.default_log(self._job.id)

    def _redirect(self, job_input: JobInput) -> None:
        """Give this process the job's input and its log, for the job to inherit."""
        path = self._log_path
        with os_error_as(_NoLog, "its log can't be written"):
            with open(path, "ab") if self._job.log else append_privately(path) as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            if job_input.stdin is not None:
                with tempfile.TemporaryFile() as file:
                    file.write(os.fsencode(job_input.stdin))
                    file.seek(0)
                    os.dup2(file.fileno(), 0)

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
                launch.wake(self._spool, say_now, may_replace=False)
                return
            time.sleep(_RETRY_SECONDS)
