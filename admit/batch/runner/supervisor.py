"""A started job's supervisor: it holds the claim, enforces the limits and writes the ending.

It is forked from the runner (see `forks.py`), and once it has its job needs nothing from it. So
killing the runner costs nothing that runs.

The main thread starts the job and waits for it. The thread `watch` gives up a start that hangs,
writes the beat of `life.py`, and for a job that has no claim hears of a cancel or an extension.
"""

import contextlib
import os
import signal
import socket
import threading
import time
from dataclasses import replace

from admit.admission.holder import Holder
from admit.admission.limits import TimeLimit
from admit.batch.hosts import launch
from admit.batch.records.folder import EXTEND, JobFolder
from admit.batch.records.granted import note_devices
from admit.batch.records.life import BEAT_SECONDS, Life
from admit.batch.records.log_end import log_end
from admit.batch.records.spool import Spool
from admit.batch.runner import attempts
from admit.batch.runner.launching import Launching, NoLog
from admit.claims import notices
from admit.errors import AdmitError, ConfigError, DiskFull, Shortage, StateAway
from admit.job.foreground import Supervisor
from admit.job.out_of_memory import ran_out_of_memory
from admit.job.signals import Interrupts
from admit.machine.machine import Machine
from admit.machine.permissions import Cancellations
from admit.model.job import KEEP_RECORD_SECONDS, Attempt, EndingNotice, JobRecord
from admit.model.outcome import BY_SIGTERM, Outcome
from admit.model.timings import SHUTDOWN_SKEW_SECONDS
from admit.util import clock
from admit.util.speech import say_now
from admit.util.threads import start_thread
from admit.util.units import format_duration
from admit.views.advice import larger_cards

PROCESS_NAME = "admit-job"
START_WITHIN = 120.0
_NOT_STARTED = "it could not be started; see its log"  # the cause would show Redis its command
_TOLD_TO_END = "it got SIGTERM from outside admit, as when its host shuts down"
_CHECK_SECONDS = 0.25
_HUNG_AFTER_SECONDS = 2.0
"""A start that is cancelled has this long to notice that by itself."""
_HANDOVER_SECONDS = 0.02
_RETRY_SECONDS = 1.0
_TRIES_FOR_A_FOLDER = 4
"""They take 7 seconds, in which a folder that is being mounted again may come back."""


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
        life: Life,
        interrupts: Interrupts,
    ) -> None:
        self._machine, self._folder, self._spool = machine, folder, spool
        self._job, self._attempt, self._holder, self._life = job, attempt, holder, life
        self._launching = Launching(folder, spool, job, attempt)
        self._supervisor = Supervisor(interrupts, job.request.kill_after, machine, say_now)
        self._decision = threading.RLock()
        """Taken for good by whichever thread decides first whether the command starts."""
        self._has_left_start = False
        self._limit: TimeLimit | None = None
        """For a job with no claim. Any other's is its holder's."""
        self._had_folder = True
        """As its start began. A folder that made the start fail may be back a moment later."""
        self._log_began_at = 0
        """The size of the log before this attempt's output."""

    def carry_out(self, channel: socket.socket) -> None:
        """Get ready while the runner creates the attempt's file, and run the job if it has.

        The channel is closed once the job runs.
        """
        try:
            trouble = self._prepare()
            if channel.recv(1) or self._attempt_is_on_disk():
                attempt = self._run(trouble, channel)
                self._record(attempt)
                self._launching.clean_up(attempt.is_last)
        finally:
            if self._holder:
                self._holder.release("released")

    def _prepare(self) -> AdmitError | OSError | None:
        """Do what can be done before the attempt's file is there. Returns what went wrong."""
        job, end = self._job, self._supervisor.end
        try:
            start_thread("watch", self._watch)
            self._had_folder = os.access(job.folder, os.X_OK)
            self._launching.prepare(self._holder)
            self._machine.say = say_now
            if self._holder:
                self._holder.keep(end)
            else:
                self._limit = TimeLimit(job.request.time_limit, end, threading.Event())
        except (AdmitError, OSError) as error:
            return error
        return None

    def _attempt_is_on_disk(self) -> bool:
        """Whether the runner, which has said nothing, made the file and was then killed."""
        with contextlib.suppress(StateAway):
            latest = self._folder.latest_attempt(self._job.id)
            return bool(latest and replace(latest, is_starting=False) == self._attempt)
        return False

    def _run(self, trouble: AdmitError | OSError | None, channel: socket.socket) -> Attempt:
        """Run the job, release its devices, and return the attempt as it ended."""
        began, holder = time.monotonic(), self._holder
        try:
            if trouble:
                raise trouble
            why_not = self._start()
        except (AdmitError, OSError) as error:
            self._decision.acquire()
            attempt = self._after_failed_start(error)
        else:
            self._has_left_start = True
            channel.close()
            attempt = self._false_start(why_not) if why_not else self._see_it_out(began)
        self._has_left_start, attempt = True, _stamped(attempt)
        if holder:
            holder.release(attempt.ending or "released")
            time.sleep(_HANDOVER_SECONDS)  # leave the CPU and the disk to the next job's start
            return self._with_its_cause(attempt, holder, time.monotonic() - began)
        return attempt

    def _with_its_cause(self, attempt: Attempt, holder: Holder, seconds: float) -> Attempt:
        """The attempt, with what follows if its log shows that it ran out of GPU memory."""
        job, everything = self._job, holder.parcel.terms.everything
        was_killed = attempt.signal not in (None, signal.SIGABRT)  # C++ aborts at an exception
        if attempt.ending != "failed" or attempt.reason or was_killed:
            return attempt
        if not ran_out_of_memory(log_end(self._folder, job, attempt.host, self._log_began_at)):
            return attempt
        larger = larger_cards(job.request, holder.devices, everything)
        too_small = tuple(device.uuid for device in everything if device not in larger)
        return attempts.out_of_memory(job, attempt, seconds, too_small if larger else None)

    def _start(self) -> str | None:
        """Start the command, or return why it is not to be."""
        job, attempt = self._job, self._attempt
        command, environment, take_on_conditions = self._launching.finish_preparing()
        self._decision.acquire()
        if self._supervisor.has_been_terminated():
            return "its host was shutting down"
        # A cancel leaves its mark and then looks for this note, so one sees the other.
        self._life.note_start()
        if self._is_cancelled:
            return "it was cancelled"
        if attempt.starts > 1:
            tries = f"attempt {attempt.tries} of {job.retries + 1}"
            say_now("resuming" if job.sweep or attempt.tries == 1 else tries)
        self._log_began_at = os.fstat(2).st_size
        pid = self._supervisor.start(command, environment, self._holder, take_on_conditions)
        self._life.note_command(pid)
        return None

    def _see_it_out(self, began: float) -> Attempt:
        job, supervisor = self._job, self._supervisor
        if holder := self._holder:
            note_devices(self._folder, job.id, holder.claim.id, holder.devices)
        outcome = supervisor.wait()
        seconds, devices = time.monotonic() - began, holder.claim.devices if holder else ()
        attempt = self._launching.with_code(self._attempt, not outcome.status)
        # At a shutdown the job may get its signal first, and the next job must not start meanwhile.
        may_be_shutdown = outcome.ending == "failed" and outcome.status in BY_SIGTERM
        is_shutdown = supervisor.has_been_terminated(within=SHUTDOWN_SKEW_SECONDS * may_be_shutdown)
        if outcome.ending == "finished" and supervisor.may_have_been_cut_short:
            why = f"{_TOLD_TO_END}, so its exit status of 0 does not show that it finished"
            return attempts.lost(
                job, replace(attempt, usage=outcome.usage), why, self._is_cancelled
            )
        ended = attempts.ended(job, attempt, outcome, seconds, devices, self._is_cancelled)
        if is_shutdown and outcome.ending == "failed":  # through no fault of its card
            return replace(ended, reason=_TOLD_TO_END, failures=attempt.failures)
        return ended

    def _after_failed_start(self, error: AdmitError | OSError) -> Attempt:
        """Give the job back if the trouble may pass, or if another host may be without it."""
        why = str(error.strerror) if isinstance(error, OSError) else error.cause
        may_pass = isinstance(error, StateAway | DiskFull | Shortage)
        if isinstance(error, OSError) or may_pass or not self._attempt_is_on_disk():
            return self._false_start(why.rpartition(": ")[2])
        why = why if isinstance(error, NoLog) else _NOT_STARTED
        declined = attempts.declined(self._attempt, why, self._is_cancelled)
        is_patient = self._attempt.false_starts < _TRIES_FOR_A_FOLDER
        has_folder = self._had_folder and os.access(self._job.folder, os.X_OK)
        if not declined and is_patient and not has_folder:
            return self._false_start("its folder can't be entered")
        say_now(str(error))
        if declined:
            return declined
        job, outcome = self._job, Outcome("failed", error.exit_status)
        attempt = self._launching.with_code(self._attempt, has_succeeded=False)
        return replace(attempts.ended(job, attempt, outcome, 0, (), self._is_cancelled), reason=why)

    def _false_start(self, why: str) -> Attempt:
        return attempts.false_start(self._attempt, why, self._is_cancelled)

    @property
    def _is_cancelled(self) -> bool:
        return self._folder.is_cancelled(self._job.id)

    def _watch(self) -> None:
        began = beat_at = time.monotonic()
        while not self._has_left_start:
            time.sleep(_CHECK_SECONDS)
            if (seconds := time.monotonic() - began) > _HUNG_AFTER_SECONDS:
                self._give_up_start_if_due(seconds)
        while not self._holder or self._folder.may_be_shared:
            if not self._holder and self._is_cancelled:  # with no claim, it has no bell to hear
                self._supervisor.end("cancelled", "cancelled")
            if self._limit and self._folder.has_mark(self._job.id, EXTEND):
                self._extend(self._limit)
            if self._folder.may_be_shared and time.monotonic() > beat_at:
                beat_at = time.monotonic() + BEAT_SECONDS
                self._life.beat()
            time.sleep(BEAT_SECONDS if self._holder else _CHECK_SECONDS)

    def _extend(self, limit: TimeLimit) -> None:
        """Take up the limit that the record now has, and answer by removing the mark."""
        with contextlib.suppress(AdmitError):
            job = self._spool.record(self._job.id)
            if job and limit.extend_to(job.request.time_limit or 0):
                self._launching.limit_with_no_claim = job.request.time_limit
                self._folder.unmark(job.id, EXTEND)

    def _give_up_start_if_due(self, seconds: float) -> None:
        """End this process if its main thread hangs, as on a dead mount or an unread pipe."""
        with contextlib.suppress(AdmitError):
            if self._holder and Cancellations(self._machine).asked_by(self._holder.claim.id):
                self._folder.ask_to_cancel([self._job.id])
        is_called_off = self._is_cancelled or self._supervisor.has_been_terminated()
        if self._has_left_start or not (is_called_off or seconds > START_WITHIN):
            return
        if self._decision.acquire(blocking=False):
            if self._holder:
                self._holder.release("released")
            if self._attempt_is_on_disk():
                why = f"its log or its folder gave no answer for {format_duration(round(seconds))}"
                self._record(_stamped(self._false_start(why)))
        else:  # the main thread is starting the command, which may hang too
            time.sleep(_HUNG_AFTER_SECONDS)
            if self._has_left_start or not is_called_off:
                return
        os.killpg(0, signal.SIGKILL)

    def _record(self, attempt: Attempt) -> None:
        """Write the ending and tell the runner, waiting for as long as the disk is full or away.

        Meanwhile the ending is in the claim folder, in case this process or that disk goes first.
        """
        job_id, deadline = self._job.id, time.monotonic() + KEEP_RECORD_SECONDS
        if self._folder.may_be_shared:
            with contextlib.suppress(OSError):
                os.fsync(1)  # another host that hears of the ending must find the whole log
                os.fsync(2)
        while True:
            with contextlib.suppress(ConfigError):
                self._folder.end_attempt(job_id, attempt)
                break
            notices.post(self._machine.folder, notices.ENDING, EndingNotice(job_id, attempt))
            if self._life.is_deleted or time.monotonic() > deadline:
                return None
            time.sleep(_RETRY_SECONDS)
        notices.remove(self._machine.folder, notices.ENDING, job_id)
        self._spool.poke(job_id)
        # At a shutdown, a new runner would start queued jobs only for them to be lost.
        if self._supervisor.has_been_terminated():
            return launch.ring(self._spool)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        return launch.wake(self._spool, say_now, may_replace=False)


def _stamped(attempt: Attempt) -> Attempt:
    return replace(attempt, ended_at=time.time(), clock=clock.setting())
