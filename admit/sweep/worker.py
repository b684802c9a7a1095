"""This machine's part in a sweep: taking trials, and reporting how they end."""

import contextlib
import functools
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

from admit import release
from admit.admission.eligibility import warn_of_missed_pool
from admit.admission.request_context import Avoidance
from admit.dispatch.children import TrialParent
from admit.dispatch.dispatcher import Dispatched, Dispatcher
from admit.dispatch.source import Launch, Seat
from admit.errors import (
    AdmitError,
    ConfigError,
    Shortage,
    StateAway,
    StoreDown,
    StoreError,
    Unavailable,
)
from admit.job.command import Command, original_environment, require_programs
from admit.job.environment import RESULT
from admit.machine.machine import Machine
from admit.model import sweep as model
from admit.model.outcome import INTERRUPTED, SUPERSEDED, Outcome
from admit.model.request import Request
from admit.model.sweep import ReportReply, Ticket, TrialAttempt
from admit.settings import Settings
from admit.snapshot.running import AttemptFromSnapshot
from admit.sweep import orphans
from admit.sweep.audience import Audience
from admit.sweep.breaker import Broken
from admit.sweep.continuity import Continuity
from admit.sweep.definition import Definition
from admit.sweep.joining import choose_state, identity_of, join
from admit.sweep.logs import Logs, Tail, result_path, write_line
from admit.sweep.options import SweepOptions
from admit.sweep.orphans import TrialWill
from admit.sweep.recorder import Recorder, conclude
from admit.sweep.saved import Run, SavedSweep
from admit.sweep.state.journal import Journal
from admit.sweep.trial_code import TrialCode
from admit.util.portable_text import native
from admit.util.text import counted, quoted
from admit.util.threads import start_thread

_BEAT_SECONDS = 1.0
_HANDOVER_SECONDS = 0.1
_HURRIED_SECONDS = 0.5
_BEATS_TO_CATCH_UP = 5


class SweepWorker:
    """Joins a sweep, and is the dispatcher's source of its trials.

    The main thread calls `join` and `run`. The dispatcher's thread calls `take`, and each trial's
    thread records its result in the journal. The thread `beat` reports to the sweep's state once a
    second, and soon after each result. `_reporting` keeps reports from overlapping.
    """

    def __init__(
        self,
        settings: Settings,
        request: Request,
        definition: Definition,
        options: SweepOptions,
        audience: Audience,
        run: Run,
        continuity: Continuity,
        ticket: Ticket | None = None,
    ) -> None:
        self._request, self.definition, self._options = request, definition, options
        self._run, self._saved = run, SavedSweep(settings, request.name)
        self._audience, self._ticket = audience, ticket
        self._waits_for_redis = settings.on_outage != "fail"
        self._continuity = continuity
        self._code: TrialCode | None = None
        if not ticket and not continuity.wishes.same_code:  # else it may be only in the snapshot
            Command(definition.words(0))
        # No trial can be taken without Redis, so there is no use in holding devices meanwhile.
        settings = replace(settings, on_outage="wait")
        self.machine = Machine(settings, audience.say, keep_helper=True)
        self.machine.warm_up()
        release.run_from_copy(settings.state_dir)
        if ticket:
            # Save the extension before waiting for the journal's lock, so that a part that is
            # already running here takes the new trials.
            self._saved.save_if_it_extends(definition, ticket.epoch)
        self._journal = Journal(settings, request.name, wait_for_first=bool(ticket))
        self.logs = Logs(settings, request.name, definition.total)
        self.logs.write_in(options.log_dir)
        self._state = choose_state(self.machine, self._journal, options)
        self._dispatcher = Dispatcher(self.machine, request, self, options.parallel)
        self.recorder = Recorder(self._journal, options.broken_after, audience.say)
        self._is_away = False
        self._parent = TrialParent()
        self.latest = ReportReply(model.count_states(definition.total))
        self.ended_by: str | None = None
        self._results_reported = self._journal.result_count
        self._orphans: list[TrialAttempt] = []
        self._reporting = threading.Lock()
        self._beat_now = threading.Event()
        self._leaving = False
        self._beats_behind = 0

    def join(self) -> None:
        """Join the sweep, or raise if it can't be run as asked. Nothing has started by then."""
        began, limit = time.monotonic(), self._request.max_wait
        with contextlib.suppress(Shortage):  # the first trial tries again
            self._parent.start()
        while True:
            try:
                self._join()
                return self.machine.note_outage(None)
            except StoreDown as outage:
                if not self._waits_for_redis:
                    raise StoreError(outage.cause, "start it, or set on_outage to wait") from None
                if limit is not None and time.monotonic() - began >= limit:
                    raise Unavailable(f"can't join the sweep: {outage}") from None
                self.machine.note_outage(outage, "waiting for it")
                self.machine.helper.close()
                time.sleep(_BEAT_SECONDS)

    def run(self) -> Dispatched:
        """Run trials until the sweep ends or this machine stops, then report for the last time."""
        beating = start_thread("beat", self._beat)
        hurried = self._dispatcher.run(self._audience.tick).hurried
        self._leaving = True
        self._beat_now.set()
        self._parent.close(0 if hurried else _HURRIED_SECONDS)
        beating.join(_HURRIED_SECONDS if hurried else None)
        return self._dispatcher.result

    @property
    def reported(self) -> bool:
        """Whether the sweep's state has every result that the journal has."""
        return self._results_reported == self._journal.result_count

    def failures(self, most: int) -> list[TrialAttempt]:
        with contextlib.suppress(StoreError):
            return self._state.failures(most)
        return []

    def tails(self, attempts: Sequence[TrialAttempt]) -> list[Tail]:
        return list(map(self.logs.tail, attempts))

    def take_hook(self, hook: str) -> bool:
        with self._reporting, contextlib.suppress(StoreError):
            return self._state.take_hook(hook)
        return False

    def has_work(self) -> bool:
        is_held = self._is_away or (self._code and self._code.is_held)
        return self.latest.available and not self.recorder.breaker.tripped and not is_held

    def trials_left(self) -> int:
        return self.latest.counts[model.PENDING]

    def is_spent(self) -> bool:
        """Whether no trial is pending or running on any machine.

        Other machines' trials count, because this one runs them if their machine dies.
        """
        return not self.latest.counts[model.PENDING] and not self.latest.counts[model.RUNNING]

    def avoidance(self) -> Avoidance:
        return self.recorder.avoidance

    def take(self, seat: Seat) -> Launch | None:
        token, where, variables, labels = seat
        self._look_at_its_folder()
        if not self.has_work() or not (attempt := self._report(take=token)):
            return None
        unstarted = replace(attempt, state=model.PENDING, ending=INTERRUPTED)
        words = self.definition.words(attempt.trial, variables)
        environment = {"PYTHONUNBUFFERED": "1"} | original_environment()
        begun = (
            self._code.attempt(attempt, words, environment | {**variables}) if self._code else None
        )
        if self._code and not begun:
            self._record(unstarted)
            return None
        try:
            require_programs(map(native, self._continuity.programs))
            log = self.logs.open(attempt, self.definition.shown(attempt.trial, variables))
            if begun:
                words, environment = begun.begin(words, environment, log.name)
                write_line(log, begun.remark)
        except AdmitError:
            self._record(unstarted)
            if self._look_at_its_folder():
                return None
            raise

        def put_back() -> None:
            log.close()
            self._record(unstarted)
            if begun:
                begun.clean_up(is_last=False)

        self._audience.started(attempt, where)
        on_end = functools.partial(self._finish, attempt, log, begun)
        self.recorder.note_start(attempt, labels)
        sweep = self.machine.settings, self._request.name, self._journal.slot
        will = TrialWill(
            *sweep, self._state.membership(), attempt, begun.as_begun if begun else None
        )
        spawn = functools.partial(self._parent.spawn, log, will)
        launch = Launch(attempt.trial, attempt.number, words, on_end, put_back, spawn)
        launch.environment = environment | {RESULT: str(result_path(log.name))}
        return launch

    def _join(self) -> None:
        if ticket := self._ticket:
            grown = self._saved.extension_of(self.definition, ticket.epoch)
            self.definition = grown or self.definition
        terms = self._request.name, self.definition, self._options, self._continuity, ticket
        self.definition, self._epoch = join(self._state, self._saved, *terms)
        if snapshot := self._continuity.snapshot:
            sweep = f"{self.machine.namespace}/{self._request.name}/{self._epoch}"
            self._code = TrialCode(self.machine, snapshot, sweep)
        if not self.machine.has_redis:
            warn_of_missed_pool(self.machine, self.machine.folder.scan().held)
        self._orphans = self._journal.running
        self._settle_orphans()
        if self._orphans:
            self.machine.say(
                f"a killed run of this sweep left {counted(len(self._orphans), 'trial')} still "
                "going; each runs again only if it does not succeed"
            )
        self.latest = self._state.report()
        if self._options.retry_failed and self._state.reopen_failed():
            self.latest = self._state.report()
        if not self.is_spent():
            self._saved.save_run(self._run)

    def _follow_extension(self) -> None:
        """Take up the trials that another process has added, or say that they are not here."""
        if grown := self._saved.extension_of(self.definition, self._epoch):
            with self._reporting:
                if self.is_spent():
                    return  # the process that added them runs them
                self._state.extend(identity_of(self._request.name, grown), grown.earlier)
                added, self.definition = grown.total - self.definition.total, grown
            self.machine.say(f"the sweep has been extended by {counted(added, 'trial')}")
        is_behind = sum(self.latest.counts.values()) > self.definition.total
        self._beats_behind = (self._beats_behind + 1) * is_behind
        if self._beats_behind == _BEATS_TO_CATCH_UP:
            self.machine.say(
                "the sweep has been extended on another machine; to run the new trials here too, "
                "repeat that command here"
            )

    def _settle_orphans(self) -> None:
        with contextlib.suppress(StateAway):
            terms = self.machine.settings, self._request.name, self._journal
            running = self._journal.running
            self._orphans = orphans.settle(*terms, [a for a in self._orphans if a in running])

    def _look_at_its_folder(self) -> bool:
        """Hold new trials back while `state_dir` is away. Returns whether it is."""
        was_away, self._is_away = self._is_away, self._journal.is_away
        if self._is_away and not was_away:
            self.machine.say(f"can't reach {self._journal.path}; new trials wait until it is back")
        return self._is_away

    def _beat(self) -> None:
        flushed_at = time.monotonic()
        while True:
            self._beat_now.wait(_BEAT_SECONDS)
            if self.has_work() and not self._leaving:
                time.sleep(_HANDOVER_SECONDS)  # let the next trial's start report first
            self._beat_now.clear()
            leaving = self._leaving
            try:
                self._settle_orphans()
                if not leaving and not self._look_at_its_folder():
                    self._follow_extension()
                    if self._code:
                        self._code.look_again()
                self._report(leaving=leaving)
                with contextlib.suppress(StoreError), self._reporting:
                    self.recorder.review_cards(self._state.progress_of)
                if not self.latest.counts[model.PENDING] and self.latest.counts[
                    model.RUNNING
                ] > len(self._journal.running):
                    self._state.listen_for_the_end(self._beat_now.set)
                if leaving or time.monotonic() - flushed_at >= _BEAT_SECONDS:
                    self._flush_journal()
                    flushed_at = time.monotonic()
            except Exception as error:  # the running trials still need this machine to be heard
                self._dispatcher.close(error)
            if leaving:
                return

    def _flush_journal(self) -> None:
        self._journal.flush()
        if self._journal.trouble and not self._journal.is_away:
            raise ConfigError(self._journal.trouble, "free some space, and run it again")

    def _report(self, take: str | None = None, leaving: bool = False) -> TrialAttempt | None:
        """Report to the sweep's state, and act on the reply. Given a token, also take a trial."""
        with self._reporting:
            results, code = self._journal.result_count, self._code.code if self._code else None
            try:
                reply = self._state.report(take, leaving, code, self.recorder.breaker.tripped_by)
            except StoreError as outage:
                self.machine.note_outage(outage, "running trials go on, and new ones wait")
                self.latest = replace(self.latest, available=False)
                return None
            self.machine.note_outage(None)
            if reply.taken:
                self._journal.append(reply.taken)
            if not self.is_spent():  # a finished sweep stays so here, even if Redis forgets it
                self.latest = reply
            self._results_reported = results
        for token in reply.superseded:
            self._dispatcher.end_trial(token, SUPERSEDED, "the trial was given to another machine")
        if reply.ended_by and not self.ended_by and not leaving:
            self.ended_by = reply.ended_by
            self._dispatcher.stop(reply.ended_by)
        if self._code and not leaving and not reply.taken:
            self._code.follow(reply.code)
        self._dispatcher.poke()
        return reply.taken

    def _finish(
        self,
        attempt: TrialAttempt,
        log: BinaryIO,
        begun: AttemptFromSnapshot | None,
        outcome: Outcome,
    ) -> None:
        """Record how an attempt ended, and whether its trial is done, failed or to be retried."""
        result = conclude(attempt, log, begun, outcome, self._options.retries)
        self._audience.ended(result)
        self._record(result)
        if begun:
            begun.clean_up(is_last=result.state == model.DONE)

    def _record(self, result: TrialAttempt) -> None:
        self.recorder.record(result, work_is_left=bool(self.latest.counts[model.PENDING]))
        if self.recorder.breaker.tripped:
            self._dispatcher.close(self._broken())
        self._beat_now.set()

    def _broken(self) -> AdmitError:
        return Broken(
            f"{self._options.broken_after} trials in a row failed at once on "
            f"{quoted(self.machine.settings.host)}, so it stopped taking them",
            "fix the cause and "
            "run this again, or add --broken-after 0 if such failures are expected",
        )
