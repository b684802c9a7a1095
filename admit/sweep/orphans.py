"""The trials that go on after their sweep's process has been killed.

Their parent (see `dispatch/parent.py`) leaves each success as `TOKEN.result` in the sweep's folder.
Whoever has the journal moves it there: the sweep, if it has been started again, or that parent.
"""

import contextlib
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

from admit.claims import claim_file
from admit.claims.folder import ClaimFolder
from admit.errors import AdmitError, StoreDown
from admit.machine.machine import Machine
from admit.model.sweep import DONE, LOST, PENDING, TrialAttempt
from admit.settings import Settings
from admit.snapshot.running import Begun
from admit.sweep.state.base import Membership, timestamp
from admit.sweep.state.journal import Journal, read_journals, sweep_folder
from admit.sweep.state.notice import recount_notice
from admit.util import records
from admit.util.files import inside, open_in, write_private

_LONGEST_PAUSE = 10.0
_PATIENCE_SECONDS = 3600.0
"""For a Redis that is down."""


def settle(
    settings: Settings, name: str, journal: Journal, orphans: list[TrialAttempt]
) -> list[TrialAttempt]:
    """Record each orphan that no longer holds its claim, as done or as lost. Returns the others."""
    holders = ClaimFolder(settings.lock_dir).scan().holders if orphans else {}
    for attempt in orphans:
        if attempt.token not in holders:
            path, result = _result_path(settings, name, attempt), None
            with inside(path.parent) as folder:
                if file := open_in(folder, path.name):
                    with file:
                        result = records.from_text(TrialAttempt, file.read())
            journal.append(result or replace(attempt, state=PENDING, ending=LOST))
            if result:
                journal.flush()
                with contextlib.suppress(OSError):
                    path.unlink()
            orphans = [other for other in orphans if other is not attempt]
    return orphans


@dataclass
class TrialWill:
    """A `dispatch.parent.Will`."""

    settings: Settings
    name: str
    slot: int
    """Of its journal."""
    membership: Membership | None
    attempt: TrialAttempt
    code: Begun | None
    _give_up_at: float | None = None
    _pause: float = 0.1

    def record_success(self, claim: int | None) -> None:
        with contextlib.suppress(OSError, ValueError):
            text = b"" if claim is None else os.pread(claim, claim_file.MAX_BYTES, 0)
            if text and claim_file.parse(text).being_ended:
                return
        done = {"state": DONE, "ended_at": timestamp(), "ending": "finished", "exit_status": 0}
        result = records.changed(self.attempt, done)
        path = _result_path(self.settings, self.name, result)
        with contextlib.suppress(AdmitError, OSError):  # it then runs again
            if self.code:
                begun = self.code.resumed(self.settings)
                result = replace(result, code=begun.end(has_succeeded=True).code)
                begun.clean_up(is_last=True)
            write_private(path, records.to_text(result), in_place=True)

    def report(self) -> float | None:
        """Have the journal for only a moment, since the sweep may be started again."""
        settings, name, machine = self.settings, self.name, Machine(self.settings)
        try:
            if self.membership:
                from admit.sweep.state.shared import SharedState
            with machine, contextlib.closing(Journal(settings, name, slot=self.slot)) as journal:
                left = settle(settings, name, journal, journal.running)
                if self.membership and journal.identity:
                    SharedState.of_orphans(machine, journal, self.membership).report(leaving=True)
                elif found := read_journals([Path(journal.path)]):
                    recount_notice(machine.folder, name, found[1])
        except StoreDown:
            self._give_up_at = self._give_up_at or time.monotonic() + _PATIENCE_SECONDS
            return _LONGEST_PAUSE / 10 if time.monotonic() < self._give_up_at else None
        except (AdmitError, OSError):
            return None  # the sweep runs here again, and has the journal
        if not left:
            return None
        # Its own trial's claim outlasts the command by a moment. So the pauses begin short.
        longest = self.membership.requeue_after / 4 if self.membership else _LONGEST_PAUSE
        self._pause = min(self._pause * 1.5, longest, _LONGEST_PAUSE)
        return self._pause


def _result_path(settings: Settings, name: str, attempt: TrialAttempt) -> Path:
    return sweep_folder(settings, name) / f"{attempt.token}.result"
