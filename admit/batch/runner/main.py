"""The runner's program and its loop. `hosts/launch.py` starts it, and it exits with no work left.

It has one thread. Each round it reviews the jobs that have changed, steps their waits, starts or
closes what it can, and sleeps until a bell rings or a second has passed.
"""

import contextlib
import itertools
import os
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from admit import release
from admit.admission.holder import Holder
from admit.admission.queue_entry import sleep_until_change
from admit.batch.hosts.launch import RunnerLock, bell_name
from admit.batch.records.conditions import lift_fatal_limits
from admit.batch.records.folder import JobFolder
from admit.batch.records.spool import OPEN, POKES, Spool
from admit.batch.records.tidy import tidy_if_due
from admit.batch.runner.backlog import Backlog
from admit.batch.runner.forks import Forks
from admit.batch.runner.groups import JobGroup
from admit.batch.runner.reporter import JobReporter
from admit.batch.runner.verdicts import Close, after_failed_wait
from admit.claims import notices
from admit.errors import AdmitError, Cancelled
from admit.job import preload
from admit.machine.machine import Machine
from admit.model.claim import PREEMPTED
from admit.model.job import RUNNING, Attempt, JobRecord, RunnerNotice
from admit.settings import load_settings
from admit.util import processes
from admit.util.speech import say_now
from admit.util.users import current_user

PROCESS_NAME = "admit-runner"
_TICK_SECONDS = 1.0
_TICKS_PER_RESCAN = 60
_CHORES_PER_ROUND = 10
"""So that closing ten thousand cancelled jobs leaves no card idle meanwhile."""
_HOOK_PAUSE = 0.05


class Runner:
    def __init__(self, machine: Machine, spool: Spool, lock: RunnerLock) -> None:
        self._machine, self._spool, self._lock = machine, spool, lock
        self._folder = JobFolder(machine.settings)
        self._reporter = JobReporter(machine)
        self._backlog = Backlog(machine, self._folder, spool, self._reporter)
        self._forks = Forks(machine, self._folder, spool)
        self._ticks, self._tick_at = 0, 0.0

    def run(self) -> None:
        while self._work() and self._leave_unless_more_has_come():
            pass
        while self._backlog.hooks.due:  # they are marked as run, so no other runner would
            self._backlog.hooks.start_some()
            time.sleep(_HOOK_PAUSE)

    def _work(self) -> bool:
        """Go round until no job is open. Returns False if this is no longer the spool's runner."""
        backlog = self._backlog
        self._bell = self._machine.folder.new_bell(bell_name(self._spool))
        self._ticks, self._tick_at, rung = 0, 0.0, True
        while True:
            ticking = time.monotonic() >= self._tick_at
            if (ticking or not self._lock.is_held) and not self._is_still_the_runner():
                return False
            if rung or ticking:
                backlog.reload(self._spool.take_pokes())
            if ticking:
                self._tick()
            backlog.review_what_is_due()
            for group in backlog.groups.to_step(self._reporter.is_down):
                self._step(group)
            self._do_chores()
            self._reporter.report()
            if not backlog.jobs and not backlog.hooks.due and not backlog.to_review:
                return True
            rung = self._sleep()

    def _tick(self) -> None:
        """Do what needs doing once a second."""
        backlog = self._backlog
        if self._ticks % _TICKS_PER_RESCAN == 0:
            unknown = set(self._spool.ids(OPEN)) - backlog.jobs.keys()
            backlog.to_review |= unknown | backlog.running.keys()
        self._forks.reap()
        release.make_copy()
        with _said(self._machine):
            backlog.look_around()
        backlog.review_what_is_due()
        counts = backlog.queued, len(backlog.running)
        trouble = next((str(group.trouble) for group in backlog.groups if group.trouble), None)
        about = self._spool.id, self._spool.host, *counts, current_user()
        notice = RunnerNotice(*about, trouble, backlog.holds.shown)
        notices.post(self._machine.folder, notices.RUNNER, notice)
        self._reporter.beat(notice)
        with _said(self._machine):
            self._settle_keeping()
        for group in backlog.groups:
            group.show()
        if not backlog.groups.entries:
            self._machine.helper.close()
            self._machine.helper.reap(0)
        if self._ticks == 0:
            os.dup2(0, 1)  # whoever started this runner may be waiting for that pipe to close
        if self._ticks % _TICKS_PER_RESCAN == 0:
            with _said(self._machine):
                tidy_if_due(self._machine)
        self._ticks, self._tick_at = self._ticks + 1, time.monotonic() + _TICK_SECONDS

    def _settle_keeping(self) -> None:
        """Agree with the other hosts on which one keeps devices for each job on offer."""
        if groups := [group for group in self._backlog.groups if group.is_on_offer and group.jobs]:
            holders = self._machine.folder.scan(with_waiters=False).held
            own = filter(None, [group.bid(holders) for group in groups])
            everyones = self._reporter.exchange_bids(self._spool.id, own)
            for group in groups:
                group.keep_if_chosen(everyones)

    def _step(self, group: JobGroup) -> None:
        """Step a group's wait, and start its first job if that wins devices."""
        backlog = self._backlog
        try:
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
            with _said(self._machine):
                self._folder.ask_to_cancel([job_id])
        except AdmitError as error:
            group.pause(error)
            for job in [ready.job for ready in group.jobs]:
                verdict = after_failed_wait(job, error, group.is_contested, group.trouble_seconds)
                if verdict:
                    backlog.set_aside(job, verdict)

    def _start_first(self, group: JobGroup, holder: Holder) -> None:
        """Start the group's first job that no other host has taken, or else release the devices."""
        while group.jobs and not (group.is_contested and self._reporter.is_down):
            if self._take(job := group.jobs[0].job):
                self._start(job, holder)
                return
        holder.release("released")

    def _take(self, job: JobRecord) -> bool:
        """Take a job out of the backlog, and return whether this host may start it."""
        if self._backlog.hold_if_code_changed(job):
            return False
        self._backlog.withdraw(job.id)
        self._backlog.to_review.add(job.id)
        if not self._reporter.take(job, self._backlog.attempts[job.id]):
            return False
        listing = self._reporter.listings.get(job.id)
        return not (listing and listing.cancelled_by) and not self._folder.is_cancelled(job.id)

    def _start(self, job: JobRecord, holder: Holder | None) -> None:
        # Drop the report that this job has not started. Sent later, it could let another host run
        # the job too.
        self._reporter.forget(job.id)
        self._forks.start(job, self._next_attempt(job, RUNNING), holder)

    def _close(self, job: JobRecord, verdict: Close) -> None:
        """End a job that is still queued."""
        self._backlog.withdraw(job.id)
        self._backlog.to_review.add(job.id)
        if self._reporter.take(job, self._backlog.attempts[job.id]):
            attempt = replace(
                self._next_attempt(job, verdict.state),
                reason=verdict.reason,
                ended_at=time.time(),
                exit_status=verdict.exit_status,
            )
            self._reporter.forget(job.id)
            self._folder.begin_attempt(job.id, attempt)

    def _next_attempt(self, job: JobRecord, state: str) -> Attempt:
        first = Attempt(1, state, self._spool.host, written=self._backlog.written_before(job))
        if not (latest := self._backlog.attempts[job.id]):
            return first
        preemptions = latest.preemptions + (latest.ending == PREEMPTED)
        return replace(
            first, number=latest.number + 1, preemptions=preemptions, changed=latest.changed
        )

    def _do_chores(self) -> None:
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
                    self._start(job, None)
            except AdmitError as error:
                self._machine.say(f"job {job_id}: {error}")
                backlog.to_review.discard(job_id)
                backlog.review_at(time.time() + _TICK_SECONDS, job_id)
        backlog.hooks.start_some()

    def _sleep(self) -> bool:
        """Sleep until there is something to do. Returns whether the runner's own bell rang."""
        backlog, now = self._backlog, time.monotonic()
        can_start = backlog.to_start and backlog.room_without_gpu
        if can_start or backlog.to_review or backlog.to_close or self._reporter.changed:
            until = now
        else:
            until = min(self._tick_at, now + _HOOK_PAUSE) if backlog.hooks.due else self._tick_at
            self._forks.tend_spare(jobs_wait=bool(backlog.groups.entries))
        sleep_until_change(backlog.groups.entries, bell=self._bell, until=until)
        return self._bell.wait(0)

    def _is_still_the_runner(self) -> bool:
        """Mend what has been deleted from the claim folder. False if the spool is another's now."""
        if not self._spool.path.exists():
            self._leave()
            return False
        with _said(self._machine):
            if not self._lock.is_held and not self._lock.take():
                for group in self._backlog.groups:
                    group.leave()
                return False
            if self._bell.deleted:
                stale = self._bell
                self._bell = self._machine.folder.new_bell(bell_name(self._spool))
                stale.close()
        return True

    def _leave_unless_more_has_come(self) -> bool:
        """Give the lock up, then look once more: a submitter who found it held has only rung."""
        self._leave()
        return bool(self._spool.ids(OPEN) or self._spool.ids(POKES)) and self._lock.take()

    def _leave(self) -> None:
        for group in self._backlog.groups:
            group.leave()
        self._reporter.leave(self._spool.id)
        notices.remove(self._machine.folder, notices.RUNNER, self._spool.id)
        self._bell.remove()
        self._bell.close()
        self._lock.give_up()


@contextlib.contextmanager
def _said(machine: Machine) -> Iterator[None]:
    """Log a failure within the block and go on, since the next tick tries again."""
    try:
        yield
    except (AdmitError, OSError) as error:
        machine.say(str(error))


class _Log:
    """Writes lines to the runner's log, but not the same one twice running."""

    def __init__(self) -> None:
        self._last = ""

    def say(self, message: str) -> None:
        if message != self._last:
            self._last = message
            say_now(message, prefix=time.strftime("%F %T"))


def main() -> None:
    processes.rename_this_process(PROCESS_NAME)
    # Jobs inherit these, and must not get those of whichever shell started the runner.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    lift_fatal_limits()
    spool, descriptor = Spool.load(Path(sys.argv[1])), int(sys.argv[2])
    os.set_inheritable(descriptor, False)
    settings = load_settings()
    if settings.on_outage == "fail":  # nobody is there to see it fail
        settings = replace(settings, on_outage="wait")
    if spool:
        release.run_from_copy(settings.state_dir)
        with Machine(settings, _Log().say, keep_helper=True) as machine:
            machine.load_store()
            preload.load_all()
            Runner(machine, spool, RunnerLock(spool, descriptor)).run()
