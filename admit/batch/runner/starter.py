"""Taking a runner's ready jobs, and starting or closing each. What it can't start it gives back."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace

from admit.admission.holder import Holder
from admit.batch.hosts import systemd
from admit.batch.records.folder import JobFolder
from admit.batch.records.spool import Spool
from admit.batch.runner import attempts
from admit.batch.runner.backlog import Backlog
from admit.batch.runner.forks import Forks
from admit.batch.runner.groups import JobGroup
from admit.batch.runner.reporter import JobReporter
from admit.batch.runner.verdicts import RETRY_SECONDS, Close, after_failed_wait
from admit.errors import AdmitError, Cancelled, ConfigError, StateAway
from admit.machine.machine import Machine
from admit.model.job import RUNNING, Attempt, JobRecord, progress_of
from admit.util import clock

_CHORES_PER_ROUND = 10
"""So that closing ten thousand cancelled jobs leaves no card idle meanwhile."""
_ASK_SYSTEMD_SECONDS = 1.0


class Starter:
    def __init__(
        self,
        machine: Machine,
        folder: JobFolder,
        spool: Spool,
        reporter: JobReporter,
        backlog: Backlog,
    ) -> None:
        self._machine, self._folder, self._spool = machine, folder, spool
        self._reporter, self._backlog = reporter, backlog
        self.forks = Forks(machine, folder, spool)
        self._asked_systemd_at = -math.inf
        self._scanned_at, self._could_preempt = 0, False

    def step(self, group: JobGroup) -> None:
        """Step a group's wait, and start its first job if that wins devices."""
        backlog = self._backlog
        try:
            if isinstance(group.trouble, ConfigError) and not (group.waiter or group.is_paused):
                self._folder.require_writable()  # or it would take jobs, and end others, in vain
            self._check_before_preempting(group)
            if group.jobs and (holder := group.step()):
                try:
                    self._start_first(group, holder)
                finally:
                    holder.leave_to_child()
                    group.move_up()
                group.trouble = None
            elif group.should_take_first:
                job = group.jobs[0].job
                backlog.to_review.add(job.id)
                if not backlog.hold_if_code_changed(job):
                    self._reporter.take(job, backlog.attempts[job.id], early=True)
        except Cancelled:
            group.leave()
            backlog.to_review.add(job_id := group.jobs[0].id)
            with contextlib.suppress(AdmitError):
                self._folder.ask_to_cancel([job_id])
        except StateAway:
            raise
        except AdmitError as error:
            group.pause(error)
            for job in [ready.job for ready in group.jobs]:
                self._give_back(job)
                verdict = after_failed_wait(job, error, group.is_contested, group.trouble_seconds)
                if verdict:
                    backlog.set_aside(job, verdict)

    def do_chores(self) -> None:
        """Close a few jobs, and start a few that need no GPU, in the order of their submission."""
        backlog = self._backlog
        closing = list(itertools.islice(backlog.to_close.items(), _CHORES_PER_ROUND))
        starting = backlog.next_without_gpu(_CHORES_PER_ROUND)
        chores = [*closing, *((job.id, None) for job in starting)]
        for job_id, verdict in chores:
            job = backlog.jobs[job_id]
            try:
                if verdict:
                    self._close(job, verdict)
                elif self._take(job):
                    with self._next_attempt(job, RUNNING) as attempt:
                        self.forks.start(job, attempt, None)
            except AdmitError as error:
                self._machine.say(f"job {job_id}: {error}")
                backlog.withdraw(job_id)
                backlog.to_review.discard(job_id)
                self._reporter.changed.discard(job_id)
                backlog.review_at(time.time() + RETRY_SECONDS, job_id)
        backlog.hooks.start_some()

    def give_back_all(self) -> None:
        for job in self._backlog.jobs.values():
            if job.id in self._backlog.attempts:
                self._give_back(job)

    def _check_before_preempting(self, group: JobGroup) -> None:
        """See that the first job could start, before others are ended for it."""
        if not group.jobs or group.kind.request.preemptible or group.is_paused:
            return
        folder = self._machine.folder
        if (changed_at := folder.changed_at()) != self._scanned_at:
            holders, self._scanned_at = folder.scan(with_waiters=False).held, changed_at
            self._could_preempt = any(claim.request.preemptible for claim in holders)
        if self._could_preempt:
            self._folder.require_room()
            while group.jobs and self._backlog.hold_if_code_changed(group.jobs[0].job):
                pass

    def _start_first(self, group: JobGroup, holder: Holder) -> None:
        """Start the group's first job that no other host has taken, or else release the devices."""
        with contextlib.ExitStack() as unused:
            unused.callback(holder.release, "released")
            while group.jobs and not (group.is_contested and self._reporter.is_down):
                if self._take(job := group.jobs[0].job):
                    with self._next_attempt(job, RUNNING) as attempt:
                        unused.pop_all()
                        self.forks.start(job, attempt, holder)
                    return

    def _take(self, job: JobRecord) -> bool:
        """Take a job out of the backlog, and return whether this host may start it."""
        self._refuse_at_shutdown()
        self._spool.require_present()  # with its disk away, it could not tell what to give back
        if self._backlog.hold_if_code_changed(job) or not self._take_as_it_stands(job):
            return False
        listing = self._reporter.listings.get(job.id)
        return not (listing and listing.cancelled_by) and not self._folder.is_cancelled(job.id)

    def _take_as_it_stands(self, job: JobRecord) -> bool:
        """False too if another host has made an attempt since the last review."""
        backlog, reviewed = self._backlog, self._backlog.reviewed[job.id]
        backlog.withdraw(job.id)
        backlog.to_review.add(job.id)
        if not self._reporter.take(job, backlog.attempts[job.id]):
            return False
        if progress_of(backlog.latest_attempt(job)) == reviewed:
            return True
        self._give_back(job)
        return False

    def _refuse_at_shutdown(self) -> None:
        if time.monotonic() > self._asked_systemd_at + _ASK_SYSTEMD_SECONDS:
            if systemd.is_shutting_down():
                raise AdmitError("its host is shutting down")
            self._asked_systemd_at = time.monotonic()

    def _close(self, job: JobRecord, verdict: Close) -> None:
        """End a job that is still queued."""
        if self._take_as_it_stands(job):
            with self._next_attempt(job, verdict.state) as attempt:
                ending = replace(attempt, reason=verdict.reason, exit_status=verdict.exit_status)
                ending = replace(ending, ended_at=time.time(), clock=clock.setting())
                self._folder.begin_attempt(job.id, ending)

    @contextlib.contextmanager
    def _next_attempt(self, job: JobRecord, state: str) -> Iterator[Attempt]:
        """The attempt for the block to create. If the disk then lacks it, the job is given back."""
        backlog = self._backlog
        last = backlog.latest_attempt(job)
        attempt = attempts.following(job, last, state, self._spool.host)
        attempt = replace(attempt, written=backlog.written_before(job))
        # Until its next review, nothing is known of the job. Word that it has not started could let
        # another host run it too.
        self._reporter.fall_silent_on(job.id)
        del backlog.attempts[job.id]
        try:
            if last and last.host != self._spool.host:
                self._folder.copy_attempt(job.id, last)
            yield attempt
        except AdmitError:
            on_disk = self._folder.latest_attempt(job.id)
            if not on_disk or on_disk.number < attempt.number:
                self._reporter.give_back(job, on_disk)
            raise

    def _give_back(self, job: JobRecord) -> None:
        self._reporter.give_back(job, self._backlog.attempts[job.id])
