"""Running a sweep's trials from its snapshot, and holding them back while they could not be."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.model.code import Code, Snapshot
from admit.model.sweep import TrialAttempt
from admit.snapshot.obstacles import why_it_waits
from admit.snapshot.reach import Reach
from admit.snapshot.running import AttemptFromSnapshot, FromSnapshot
from admit.snapshot.store import MissingCode, hash_of
from admit.util.files import current_folder


class TrialCode:
    """Any thread may use it. `sweep` is a word that no other sweep of the user's has."""

    def __init__(self, machine: Machine, snapshot: Snapshot, sweep: str) -> None:
        self._machine, self._folder = machine, current_folder()
        self._key = hash_of(os.fsencode(sweep))[:16]
        self._source = FromSnapshot(machine.settings, snapshot, self._folder)
        self._held_by: Reach | None = None
        self._lock = threading.Lock()

    @property
    def code(self) -> Code:
        return self._source.snapshot.code

    @property
    def is_held(self) -> bool:
        return self._held_by is not None

    def follow(self, code: Code | None) -> None:
        """Take up the code that another run has given the sweep, or raise if it is not here."""
        if not code or code.id == self.code.id:
            return
        try:
            snapshot = replace(self._source.snapshot, code=code, passed_on=())
            self._source = FromSnapshot(self._machine.settings, snapshot, self._folder)
        except MissingCode:
            raise AdmitError(
                "the sweep has been given new code on another machine",
                "run it here again, with --same-code",
            ) from None
        self._held_by = None
        self._machine.say(f"the sweep has been given new code, {code}")

    def look_again(self) -> None:
        with self._lock:
            source = self._source
            if self._held_by and not source.obstacles(self._held_by, source.snapshot.passed_on):
                self._held_by = None

    def attempt(
        self, attempt: TrialAttempt, words: Sequence[str], environment: Mapping[str, str]
    ) -> AttemptFromSnapshot | None:
        """None if the trial must wait, as then must all others."""
        source = self._source
        reach, written = source.reach(words, environment), source.snapshot.passed_on
        with self._lock:
            if names := source.obstacles(reach, written):
                self._held_by = reach
                fix = "put that back, or stop the sweep and resume it with --new-code or --live"
                self._machine.say(f"its trials wait, since {why_it_waits(names)}; {fix}")
                return None
        key = f"{self._key}-{attempt.trial}"
        return AttemptFromSnapshot(source, key, attempt.number, reach, written)
