"""Following a submitted sweep from the terminal that sent it, which runs no trial itself."""

import contextlib
import queue
import signal
import threading
import time
from collections.abc import Callable, Sequence

from admit.batch.commands.logs import end_of_log
from admit.batch.commands.waiting import exit_status_of, watch
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.sweeps.held import cancel_whole_sweep
from admit.batch.sweeps.sending import Sent
from admit.batch.sweeps.spec import SweepSpec
from admit.batch.sweeps.trial_logs import TrialLogs
from admit.dispatch.dispatcher import Dispatched
from admit.errors import AdmitError, Cancelled, StoreDown
from admit.job.signals import signals_into
from admit.machine.machine import Machine
from admit.model import job
from admit.model.sweep import FAILED, PENDING, RUNNING, ReportReply, TrialAttempt
from admit.sweep.audience import Audience
from admit.sweep.definition import Definition
from admit.sweep.logs import Tail
from admit.sweep.run import exit_status
from admit.sweep.status import SweepStatus, TrialStatus, read_sweep
from admit.util.units import format_duration
from admit.util.users import current_user

_MOST_TRIALS_READ = 5000
"""Of a longer sweep only the running trials and the first failures are read, to spare Redis."""
_LEAST_PATIENCE = 20.0
"""A killed part needs this long to be missed, restarted and heard again."""
_REPEAT_SECONDS = 600.0
_RESUME = "see `admit jobs`; the same command resumes it"


def follow(
    machine: Machine,
    name: str,
    definition: Definition,
    sent: Sent,
    spec: SweepSpec,
    audience: Audience,
) -> int:
    """Follow a submitted sweep to its end. Returns as `exit_status` does."""
    follower = Follower(machine, name, definition, sent, spec.requeue_after, audience)
    try:
        result = follower.run(lambda: audience.begin(follower, name, sent.where))
    finally:
        audience.end()
    if not result.hurried:
        audience.sum_up(result)
    return exit_status(result, follower)


class Follower:
    """Tells an audience what a sweep's hosts do, and keeps their runners alive meanwhile."""

    reported = True

    def __init__(
        self,
        machine: Machine,
        name: str,
        definition: Definition,
        sent: Sent,
        requeue_after: float,
        audience: Audience,
    ) -> None:
        self.machine, self._name, self._sent, self._audience = machine, name, sent, audience
        self.definition, self.latest = definition, ReportReply(sent.counts)
        self._has_ended = threading.Event()
        self._store = None
        if machine.has_redis:
            from admit.store.sweeps import SweepStore

            self._store = SweepStore(machine.connection, current_user(), name)
        self._lookup, self._total = JobLookup(machine), sum(sent.counts.values())
        self._patience = max(requeue_after, _LEAST_PATIENCE)
        self._trials: dict[int, TrialStatus] = {}
        self._told_of: set[str] = set()
        """The ids of the parts whose failure has been said."""
        self._said_at: dict[str, float] = {}
        self._heard_at = time.monotonic()
        machine.say = self._say
        self._read(tell=False)

    def run(self, begin: Callable[[], None]) -> Dispatched:
        """Return when the sweep has finished or no host runs it, or at a signal.

        Ctrl-C cancels the sweep first, and waits for its hosts. Other signals leave it running.
        `begin` is called once they are handled so.
        """
        caught: queue.SimpleQueue[int] = queue.SimpleQueue()
        stopping: int | None = None
        parts = self._lookup.read([part.id for part in self._sent.parts], tolerate_outage=True)
        with signals_into(caught.put):
            begin()
            rounds = watch(self._lookup, list(parts.values()), self._sleep)
            while not self.is_spent():
                jobs = next(rounds)
                if not caught.empty():
                    if (number := caught.get()) not in (signal.SIGINT, signal.SIGQUIT):
                        self._say("no longer following; `admit cancel --sweep` stops the sweep")
                    elif not stopping:
                        stopping = self._cancel(number)
                        continue
                    return Dispatched(signal=number, hurried=True)
                sweep = self._read(tell=True)
                self._audience.tick()
                if not self.is_spent() and (error := self._why_it_has_stopped(sweep, jobs)):
                    return Dispatched(signal=stopping) if stopping else Dispatched(error)
        return Dispatched(signal=stopping)

    def is_spent(self) -> bool:
        return not self.latest.counts[PENDING] and not self.latest.counts[RUNNING]

    def failures(self, most: int) -> list[TrialAttempt]:
        failed = sorted(n for n, trial in self._trials.items() if trial.state == FAILED)
        return [self._trials[number].as_attempt() for number in failed[:most]]

    def tails(self, attempts: Sequence[TrialAttempt]) -> list[Tail]:
        return TrialLogs(self._lookup, self._name, self._total).tails(attempts, self._sent.hosts)

    def _sleep(self, seconds: float) -> None:
        """Pause between two readings, but not past the sweep's end."""
        if self._store:
            self._store.listen_for_the_end(self._has_ended.set)
        self._has_ended.wait(seconds)
        self._has_ended.clear()

    def _cancel(self, number: int) -> int:
        try:
            said = cancel_whole_sweep(self._lookup, self._name, force=False)
        except StoreDown as outage:
            cause = f"the sweep is not cancelled: {outage.cause}"
            raise AdmitError(cause, "run `admit cancel --sweep` when it is back") from None
        self._say(f"{said}; Ctrl-C again returns at once")
        return number

    def _read(self, tell: bool) -> SweepStatus | None:
        """Bring the counts and the trials up to date. None if Redis is down, or has lost them."""
        machine, user, began = self.machine, current_user(), time.monotonic()
        try:
            sweep = read_sweep(machine, user, self._name)
            if sweep and self._total <= _MOST_TRIALS_READ and self._has_moved_on(sweep):
                sweep = read_sweep(machine, user, self._name, every_trial=True)
        except StoreDown as outage:
            machine.note_outage(outage, "running trials go on, and new ones wait")
            self._heard_at = time.monotonic()  # an outage is nobody's silence
            return None
        machine.note_outage(None)
        if not sweep:
            return None
        if sweep.total < self._total:
            raise Cancelled("the sweep has been restarted with other trials")
        self.latest, self._total = ReportReply(sweep.counts), sweep.total
        for trial in sweep.trials:
            before, self._trials[trial.trial] = self._trials.get(trial.trial), trial
            if tell and trial != before:
                self._tell(trial, is_new=not before or before.lease != trial.lease)
        if not machine.has_redis:  # a long journal is slow to read
            time.sleep(min(3 * (time.monotonic() - began), 2))
        return sweep

    def _has_moved_on(self, sweep: SweepStatus) -> bool:
        return sweep.counts != self.latest.counts or not self._trials

    def _tell(self, trial: TrialStatus, is_new: bool) -> None:
        if is_new:
            self._audience.started(trial.as_attempt(), trial.host)
        if trial.state != RUNNING and trial.ended_at:
            self._audience.ended(trial.as_attempt())

    def _why_it_has_stopped(
        self, sweep: SweepStatus | None, parts: Sequence[FoundJob]
    ) -> AdmitError | None:
        """None while a host runs the sweep, or may yet."""
        failed = [part for part in parts if part.state in (job.FAILED, job.LOST)]
        for part in failed:
            if part.id not in self._told_of:
                self._told_of.add(part.id)
                self._audience.say(f"{part.hosts[0]} has stopped: {self._last_words(part)}")
        if heard := [h.silent_seconds or 0 for h in (sweep.hosts if sweep else ()) if h.active]:
            self._heard_at = time.monotonic() - min(heard)
            return None
        all_over = all(part.is_over for part in parts)
        skipped = next((part for part in parts if part.state == job.SKIPPED), None)
        if skipped and skipped.attempt and all_over:
            return AdmitError(
                f"the sweep was skipped: {skipped.attempt.reason}", "see `admit jobs`"
            )
        if (sweep and sweep.state == "cancelled") or (parts and all_over and not failed and sweep):
            return Cancelled("the sweep was cancelled")
        if sweep and all_over:
            error = AdmitError("every host has stopped, and trials are left", _RESUME)
            if len(statuses := set(map(exit_status_of, failed))) == 1:
                error.exit_status = statuses.pop()
            return error
        if self._sent.when and any(not part.has_run and not part.is_over for part in parts):
            self._heard_at = time.monotonic()  # a part that is held has nothing to say
        if time.monotonic() - self._heard_at < self._patience:
            return None
        silence = format_duration(self._patience)
        return AdmitError(f"no host of the sweep has been heard for {silence}", _RESUME)

    def _last_words(self, part: FoundJob) -> str:
        """The end of a part's log, which says why it failed."""
        last = ""
        with contextlib.suppress(AdmitError):
            last = "".join(end_of_log(self._lookup, part, 1))
        return last.removeprefix("admit: ") or f"see `admit jobs {part.id}`"

    def _say(self, message: str) -> None:
        """Say a line, but not one said lately: a host that is down fails to be revived for days."""
        if time.monotonic() > self._said_at.get(message, -_REPEAT_SECONDS) + _REPEAT_SECONDS:
            self._said_at[message] = time.monotonic()
            self._audience.say(message)
