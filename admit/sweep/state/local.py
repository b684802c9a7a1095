"""A sweep on this host alone, with its journal as the only record."""

import heapq
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from admit.machine.machine import Machine
from admit.machine.permissions import Cancellations
from admit.model import sweep as model
from admit.model.code import Code
from admit.model.sweep import CodeTerms, Identity, ReportReply, Ticket, TrialAttempt, TrialFailure
from admit.sweep.state.base import BATCH, first_attempt
from admit.sweep.state.journal import Journal
from admit.sweep.state.kept import Kept
from admit.sweep.state.notice import Notice, post_notice, remove_old_notices
from admit.sweep.state.ticket import is_valid, keep_ticket
from admit.util.ids import new_id
from admit.util.users import current_user

_NOTICE_SECONDS = 0.9
_UNTRIED, _TRIED, _DONE = range(3)


class LocalState:
    """A `SweepState` that is worked out from the journal, and kept in memory."""

    def __init__(self, machine: Machine, journal: Journal) -> None:
        self._machine, self._journal = machine, journal
        self._read = self._cursor = self._done = 0
        self._returned: dict[int, TrialAttempt] = {}
        self._failed: dict[int, TrialAttempt] = {}
        self._noticed_at = -_NOTICE_SECONDS
        self._notice_id = new_id()
        self._cancelled_by: str | None = None

    def join(
        self,
        wanted: Identity,
        restart: bool,
        ticket: Ticket | None,
        earlier: Sequence[str],
        code: CodeTerms | None = None,
    ) -> int:
        known, self._name, self._ticket = self._journal.identity, wanted.name, ticket
        goes_on = known if self._journal.is_of(wanted, earlier) else None
        if ticket:
            if not goes_on or goes_on.epoch != ticket.epoch or self._ticket_is_void():
                raise model.void_ticket()
            self._epoch = ticket.epoch
        elif restart:
            self._epoch = max(round(time.time() * 1000), 1)
        elif known and not goes_on and not self._journal.is_empty:
            raise model.Changed(wanted.name, known.digest)
        else:
            self._epoch = goes_on.epoch if goes_on else wanted.epoch
        self._marks = bytearray()
        self.extend(wanted, earlier)
        remove_old_notices(self._machine.folder, wanted.name)
        return self._epoch

    def extend(self, wanted: Identity, earlier: Sequence[str]) -> None:
        self._journal.begin(replace(wanted, epoch=self._epoch), earlier)
        self._marks += bytes(wanted.total - len(self._marks))
        self._noticed_at = -_NOTICE_SECONDS

    def listen_for_the_end(self, ring: Callable[[], None]) -> None:
        """There is no other machine."""

    def issue_ticket(self) -> Ticket:
        ticket = Ticket(self._epoch, round(time.time() * 1000))
        keep_ticket(self._machine.settings, self._name, ticket)
        return ticket

    def take_hook(self, hook: str) -> bool:
        return True

    def report(
        self,
        take: str | None = None,
        leaving: bool = False,
        code: Code | None = None,
        gave_up: tuple[TrialFailure, ...] = (),
    ) -> ReportReply:
        running = {attempt.token: attempt for attempt in self._journal.running}
        while results := self._journal.results(self._read, BATCH):
            self._read += len(results)
            for attempt in results:
                running.pop(attempt.token, None)
                self._record(attempt)
        for attempt in running.values():
            self._record(attempt)
        kept = Kept(self._machine.settings, self._name).snapshot() if code else None
        sweeps = kept.snapshot.code if kept and kept.epoch == self._epoch else code
        is_current = not code or not sweeps or code.id == sweeps.id
        taken = self._take(take, code) if take and is_current and not self._cancelled_by else None
        tally = len(running) + bool(taken), self._done, len(self._failed)
        if leaving or time.monotonic() - self._noticed_at >= _NOTICE_SECONDS:
            self._keep_in_touch(tally, leaving, gave_up)
        counts = model.count_states(len(self._marks), *tally)
        why = self._cancelled_by and f"the sweep was cancelled by {self._cancelled_by}"
        return ReportReply(counts, bool(counts[model.PENDING]), taken, ended_by=why, code=sweeps)

    def membership(self) -> None:
        """No other machine would take its trials."""

    def progress_of(self, trial: int) -> tuple[str, int]:
        if self._marks[trial] == _DONE:
            return model.DONE, 0
        running = (attempt for attempt in self._journal.running if attempt.trial == trial)
        last = next(running, None) or self._failed.get(trial)
        return (last.state, last.number) if last else (model.PENDING, 0)

    def reopen_failed(self) -> int:
        for attempt in self._failed.values():
            self._journal.append(attempt.reopened())
        return len(self._failed)

    def failures(self, most: int) -> list[TrialAttempt]:
        return [self._failed[trial] for trial in heapq.nsmallest(most, self._failed)]

    def _keep_in_touch(
        self, tally: tuple[int, int, int], leaving: bool, gave_up: tuple[TrialFailure, ...]
    ) -> None:
        """Post the counts for others, and see whether someone has cancelled the sweep."""
        machine, notice_id = self._machine, self._notice_id
        self._noticed_at = time.monotonic()
        self._cancelled_by = self._cancelled_by or Cancellations(machine).asked_by(notice_id)
        if not self._cancelled_by and self._ticket_is_void():
            self._cancelled_by = current_user()
        cancelled = bool(self._cancelled_by)
        failures = model.first_failures(self._failed.values())
        about = notice_id, self._name, len(self._marks), *tally
        notice = Notice(*about, leaving, cancelled, gave_up, failures)
        post_notice(machine.folder, notice)

    def _ticket_is_void(self) -> bool:
        return bool(self._ticket and not is_valid(self._machine.settings, self._name, self._ticket))

    def _record(self, attempt: TrialAttempt) -> None:
        """Note an attempt. A trial takes one byte of memory, unless it is failed or given back."""
        trial = attempt.trial
        if self._marks[trial] == _DONE:
            return
        self._marks[trial] = _DONE if attempt.state == model.DONE else _TRIED
        self._returned.pop(trial, None)
        self._failed.pop(trial, None)
        if attempt.state == model.PENDING:
            self._returned[trial] = attempt
        elif attempt.state == model.FAILED:
            self._failed[trial] = attempt
        self._done += attempt.state == model.DONE

    def _take(self, token: str, code: Code | None) -> TrialAttempt | None:
        host = self._machine.settings.host
        if last := next(iter(self._returned.values()), None):
            attempt = first_attempt(last.trial, token, host, code)
            attempt = replace(attempt, number=last.number + 1, failures=last.failures)
        elif (trial := self._marks.find(_UNTRIED, self._cursor)) >= 0:
            self._cursor, attempt = trial, first_attempt(trial, token, host, code)
        else:
            return None
        self._record(attempt)
        return attempt
