"""In a supervisor: taking on a job's log, folder and environment, and finding its command."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from admit.admission.environment import no_gpu_variables
from admit.admission.holder import Holder
from admit.batch.records.conditions import way_to, what_it_cannot_have
from admit.batch.records.folder import JobFolder
from admit.batch.records.job_words import words_of
from admit.batch.records.log_names import makes_its_folder
from admit.batch.records.spool import Spool
from admit.batch.slurm.attempt import SbatchAttempt, read_to_its_end
from admit.errors import AdmitError, ConfigError, DiskFull
from admit.job.command import Command
from admit.job.environment import RESULT, Environment, unpacked
from admit.job.port import Port
from admit.model.code import ALL_CONFIG, MOST_NAMES
from admit.model.job import JOB_VARIABLE, Attempt, JobInput, JobRecord
from admit.snapshot.running import AttemptFromSnapshot, FromSnapshot
from admit.util.files import append_privately, os_error_as, writing
from admit.util.programs import ADMIT, python_command
from admit.util.speech import say_now


class NoLog(AdmitError):
    """The job has no log yet, so the cause must be told some other way."""


class Ready(NamedTuple):
    """The arguments that start a job."""

    command: Command
    environment: Environment
    take_on_conditions: Callable[[], None] | None


class Launching:
    """One attempt's command. Call `prepare`, then `finish_preparing`, and afterwards `with_code`.

    `prepare` leaves no trace, so it can be done while the runner creates the attempt's file.
    """

    def __init__(self, folder: JobFolder, spool: Spool, job: JobRecord, attempt: Attempt) -> None:
        self._folder, self._spool, self._job, self._attempt = folder, spool, job, attempt
        log, self._error_path = job.logs_on(spool.host)
        self._log_path = log or folder.default_log(job.id)
        self.limit_with_no_claim = job.request.time_limit
        self._sbatch: SbatchAttempt | None = None
        self._from_snapshot: AttemptFromSnapshot | None = None

    def prepare(self, holder: Holder | None) -> None:
        job = self._job
        if not (job_input := self._spool.input(job.id)):
            raise NoLog("its record is damaged")
        os.umask(job.umask)
        self._redirect(job_input)
        with os_error_as(ConfigError, f"can't enter {job.folder}"):
            os.chdir(job.folder)
        environment = {"PYTHONUNBUFFERED": "1"} | unpacked(job_input.variables)
        if not job.sweep:  # whose trials get devices of their own
            environment |= holder.variables if holder else no_gpu_variables(environment)
            self._port = Port()
            environment |= self._port.variables | {RESULT: self._folder.result_path(job.id)}
        environment |= {JOB_VARIABLE: job.id, "ADMIT_JOB_NAME": job.name}
        environment["ADMIT_ATTEMPT"] = str(self._attempt.starts)
        if "PWD" in environment:
            environment["PWD"] = job.folder
        version = None
        if job.snapshot and not job.sweep:
            self._source = FromSnapshot(self._folder.settings, job.snapshot, job.folder)
            version = self._source.version
        if job.sbatch:
            self._sbatch = SbatchAttempt(job, job_input.stdin, version)
            environment = self._sbatch.with_variables(environment, self._attempt.starts)
        self._environment, self._conditions = environment, job_input.conditions
        self._holder, self._words = holder, words_of(job, environment)
        if version:
            self._reach = self._source.reach(self._words, environment, job_input.stdin)
            self._source.changed_lately()

    def finish_preparing(self) -> Ready:
        job, attempt, conditions = self._job, self._attempt, self._conditions
        words: Sequence[str] = self._words
        environment = self._environment
        if attempt.number > 1:
            with contextlib.suppress(OSError):  # an earlier attempt's
                os.unlink(self._folder.result_path(job.id))
        if job.sweep:
            words = (*python_command(ADMIT), "_part", str(self._spool.path))
        elif job.snapshot:
            written = attempt.written or ()
            begun = AttemptFromSnapshot(self._source, job.id, attempt.starts, self._reach, written)
            words, environment = begun.begin(words, environment, self._log_path, is_awaited=True)
            self._from_snapshot = begun
            if begun.remark:
                say_now(begun.remark)
        if sbatch := self._sbatch:
            words = sbatch.words_for(words)
            environment = sbatch.with_programs(environment, self._folder.path, self._spool.host)
            sbatch.signal_in_time(self._time_limit)
        if conditions and (lacks := what_it_cannot_have(conditions)):
            say_now(f"its runner was restarted from a shell without its {', '.join(lacks)}")
        command = Command(words, environment, programs=job.programs)
        return Ready(command, environment, way_to(conditions) if conditions else None)

    def with_code(self, attempt: Attempt, has_succeeded: bool) -> Attempt:
        """The attempt with what it has read and written. The next job to start may need to know."""
        try:
            if self._from_snapshot:
                code, written = self._from_snapshot.end(has_succeeded)
                changed = tuple(sorted({*attempt.changed, *code.changed}))
                return replace(attempt, changed=changed[:MOST_NAMES], written=written)
        except (AdmitError, OSError) as error:
            say_now(f"can't tell which code it has read: {error}")
        return replace(attempt, written=(*(attempt.written or ()), ALL_CONFIG))

    def clean_up(self, is_last: bool) -> None:
        if self._from_snapshot:
            self._from_snapshot.clean_up(is_last)
        if self._sbatch:
            self._sbatch.clean_up()

    def _time_limit(self) -> float | None:
        return self._holder.claim.request.time_limit if self._holder else self.limit_with_no_claim

    def _redirect(self, job_input: JobInput) -> None:
        """Give this process the job's input and its log, for the job to inherit."""
        job, path, stdin = self._job, self._log_path, job_input.stdin
        try:
            with writing(path):
                with self._open(path, job.log) as log:
                    os.dup2(log.fileno(), 1)
                    os.dup2(log.fileno(), 2)
                if self._error_path:
                    with self._open(self._error_path, job.error_log) as log:
                        os.dup2(log.fileno(), 2)
                if stdin is not None:
                    stdin = read_to_its_end(job.command, stdin) if job.sbatch else stdin
                    with tempfile.TemporaryFile() as file:
                        file.write(os.fsencode(stdin))
                        file.seek(0)
                        os.dup2(file.fileno(), 0)
        except ConfigError as error:
            kind = DiskFull if isinstance(error, DiskFull) else NoLog
            raise kind(f"its log can't be written: {error.cause.rpartition(': ')[2]}") from None

    def _open(self, path: str, pattern: str | None) -> BinaryIO:
        if not pattern:
            return append_privately(path)
        if makes_its_folder(self._job, pattern):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "ab")
