"""The runner's program and its loop. `hosts/launch.py` starts it, and it exits with no work left.

It has one thread. Each round it reviews the jobs that have changed, steps their waits, starts or
closes what it can, and sleeps until a bell rings or a second has passed.
"""

import contextlib
import importlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from admit import release
from admit.admission.queue_entry import sleep_until_change
from admit.batch.hosts.launch import RunnerLock
from admit.batch.records.conditions import lift_fatal_limits
from admit.batch.records.folder import JobFolder
from admit.batch.records.spool import OPEN, POKES, Spool
from admit.batch.records.tidy import tidy_if_due
from admit.batch.runner.backlog import Backlog
from admit.batch.runner.held import HeldSummary
from admit.batch.runner.reporter import JobReporter
from admit.batch.runner.starter import Starter
from admit.claims import notices
from admit.errors import AdmitError, StateAway
from admit.job import preload
from admit.machine.machine import Machine
from admit.model.runner_notice import RunnerNotice
from admit.settings import load_settings
from admit.util import clock, processes
from admit.util.speech import say_now
from admit.util.users import current_user

PROCESS_NAME = "admit-runner"
_TICK_SECONDS = 1.0
_TICKS_PER_RESCAN = 60
_AWAY_PAUSE, _TRIES_AT_THE_START = 0.5, 60
_HOOK_PAUSE = 0.05


class Runner:
    def __init__(self, machine: Machine, spool: Spool, lock: RunnerLock) -> None:
        self._machine, self._spool, self._lock = machine, spool, lock
        self._folder = JobFolder(machine.settings)
        self._reporter = JobReporter(machine, spool.host)
        self._backlog = Backlog(machine, self._folder, spool, self._reporter)
        self._starter = Starter(machine, self._folder, spool, self._reporter, self._backlog)
        self._held = HeldSummary(self._backlog)
        self._ticks, self._tick_at = 0, 0.0
        self._spool_descriptor = os.open(spool.path, os.O_PATH)
        self._clock_setting = clock.setting()
        self._away: AdmitError | None = None
        """Set for as long as `state_dir` can't be read."""

    def run(self) -> None:
        self._spool.show_runner()
        while self._work() and self._leave_unless_more_has_come():
            pass
        while self._backlog.hooks.due and not self._spool_is_deleted():
            with _said(self._machine):  # they are marked as run, so no other runner would
                self._backlog.hooks.start_some()
            time.sleep(_HOOK_PAUSE)

    def _work(self) -> bool:
        """Go round until no job is open. Returns False if this is no longer the spool's runner."""
        self._bell = self._machine.folder.new_bell(self._spool.bell_name)
        self._ticks, self._tick_at, rung = 0, 0.0, True
        while True:
            ticking = time.monotonic() >= self._tick_at
            if (ticking or not self._lock.is_held) and not self._is_still_the_runner():
                return False
            try:
                if not self._go_round(rung, ticking):
                    return True
                rung = self._sleep()
            except StateAway as away:
                self._wait_out(away)
            except (ImportError, PermissionError) as error:  # its copy of admit has just gone away
                self._wait_out(StateAway(self._machine.settings.state_dir, str(error)))

    def _go_round(self, rung: bool, ticking: bool) -> bool:
        """Do all that is due. Returns whether there is work left."""
        backlog = self._backlog
        if self._away or (ticking and clock.step_since(self._clock_setting)):
            backlog.review_everything()
            self._away, self._clock_setting = None, clock.setting()
        if rung or ticking:
            backlog.reload(self._spool.take_pokes())
        if ticking:
            self._tick()
        backlog.review_what_is_due()
        for group in backlog.groups.to_step(self._reporter.is_down):
            self._starter.step(group)
        self._starter.do_chores()
        self._reporter.report()
        return bool(backlog.jobs or backlog.hooks.due or backlog.to_review)

    def _wait_out(self, away: StateAway) -> None:
        """Hold no place in the queue, and show why, until the next look at the disk."""
        self._machine.say(str(away))
        self._away = away
        for group in self._backlog.groups:
            group.leave()
        self._starter.give_back_all()
        self._starter.forks.tend_spare(jobs_wait=False)
        self._show_itself()
        time.sleep(_AWAY_PAUSE)

    def _tick(self) -> None:
        """Do what needs doing once a second."""
        backlog = self._backlog
        if self._ticks % _TICKS_PER_RESCAN == 0:
            unknown = set(self._spool.ids(OPEN)) - backlog.jobs.keys()
            backlog.to_review |= unknown | backlog.running.keys()
        self._starter.forks.tidy(jobs_run=bool(backlog.running))
        release.make_copy()
        with _said(self._machine):
            backlog.look_around()
        backlog.review_what_is_due()
        self._show_itself()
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

    def _show_itself(self) -> None:
        backlog = self._backlog
        troubles = (group.trouble for group in backlog.groups if group.trouble)
        trouble = self._away or next(troubles, None)
        about = self._spool.id, self._spool.host, backlog.queued, len(backlog.running)
        details = str(trouble) if trouble else None, backlog.holds.shown, self._folder.checksum
        notice = RunnerNotice(*about, current_user(), *details, self._held.rows())
        notices.post(self._machine.folder, notices.RUNNER, notice)
        self._reporter.beat(notice)

    def _settle_keeping(self) -> None:
        """Agree with the other hosts on which one keeps devices for each job on offer."""
        if groups := [group for group in self._backlog.groups if group.is_on_offer and group.jobs]:
            holders = self._machine.folder.scan(with_waiters=False).held
            own = filter(None, [group.bid(holders) for group in groups])
            everyones = self._reporter.exchange_bids(self._spool.id, own)
            for group in groups:
                group.keep_if_chosen(everyones)

    def _sleep(self) -> bool:
        """Sleep until there is something to do. Returns whether the runner's own bell rang."""
        backlog, now = self._backlog, time.monotonic()
        can_start = backlog.to_start and backlog.room_without_gpu
        if can_start or backlog.to_review or backlog.to_close or self._reporter.changed:
            until = now
        else:
            until = min(self._tick_at, now + _HOOK_PAUSE) if backlog.hooks.due else self._tick_at
            self._starter.forks.tend_spare(jobs_wait=bool(backlog.groups.entries))
        sleep_until_change(backlog.groups.entries, bell=self._bell, until=until)
        return self._bell.wait(0)

    def _is_still_the_runner(self) -> bool:
        """Mend what has been deleted from the claim folder. False if the spool is another's now."""
        if self._spool_is_deleted():
            self._leave()
            return False
        with _said(self._machine):
            if not self._lock.is_held and not self._lock.take():
                for group in self._backlog.groups:
                    group.leave()
                return False
            if self._bell.deleted:
                stale = self._bell
                self._bell = self._machine.folder.new_bell(self._spool.bell_name)
                stale.close()
        return True

    def _spool_is_deleted(self) -> bool:
        """Whether it is gone for certain, and not just out of reach."""
        with contextlib.suppress(OSError):
            if os.fstat(self._spool_descriptor).st_nlink == 0:
                return True
        with contextlib.suppress(OSError):  # for a network file system, where that call fails
            return self._spool.id not in os.listdir(self._spool.path.parent) and not self._away
        return False

    def _leave_unless_more_has_come(self) -> bool:
        """Give the lock up, then look once more: a submitter who found it held has only rung."""
        self._leave()
        with contextlib.suppress(StateAway):
            self._folder.take_passing_cancels()
            if not self._spool.ids(OPEN) and not self._spool.ids(POKES):
                return False
        return self._lock.take()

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
    descriptor = int(sys.argv[2])
    os.set_inheritable(descriptor, False)
    settings = load_settings()
    if settings.on_outage == "fail":  # nobody is there to see it fail
        settings = replace(settings, on_outage="wait")
    release.run_from_copy(settings.state_dir)
    with Machine(settings, _Log().say, keep_helper=True) as machine:
        for _ in range(_TRIES_AT_THE_START):  # `state_dir` may have gone away since the submission
            with contextlib.suppress(ImportError, OSError):
                machine.load_store()
                preload.load_all()
                if spool := Spool.load(Path(sys.argv[1])):
                    runner = Runner(machine, spool, RunnerLock(spool, descriptor))
                    break
            time.sleep(_AWAY_PAUSE)
            importlib.invalidate_caches()
        else:
            return
        runner.run()
