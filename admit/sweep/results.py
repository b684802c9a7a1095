"""Which values gave which result: a sweep's state, joined with its definition and its files."""

import json
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from admit.errors import AdmitError, StoreDown
from admit.machine.machine import Machine
from admit.model.code import Code
from admit.model.sweep import PENDING, RUNNING, TrialAttempt
from admit.model.usage import UNKNOWN, Usage
from admit.sweep.logs import Logs, result_path
from admit.sweep.saved import SavedSweep, saved_names
from admit.sweep.state.journal import read_journals, sweep_folder
from admit.sweep.status import SweepStatus, TrialStatus, assemble, read_sweep, tally_of
from admit.util.files import read_small_text
from admit.util.records import Record
from admit.util.text import choose_from, quoted
from admit.util.users import current_user

_DEEPEST = 50
_NOT_SPACE = re.compile(r"\S")


@dataclass
class TrialResult:
    """A row of `admit results`. The field names are the keys of its JSON."""

    trial: int
    sweep: str
    values: dict[str, str] | None = None
    """None, like `command`, if the definition is on no machine that could be asked."""
    state: str = PENDING
    result: Record | None = None
    command: str | None = None
    attempt: int = 0
    host: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    seconds: float | None = None
    ending: str | None = None
    exit_status: int | None = None
    signal: int | None = None
    log: str | None = None
    result_error: str | None = None
    """Why what the trial wrote can't be read."""
    code: Code | None = None
    usage: Usage = UNKNOWN

    def note(self, latest: TrialStatus, now: float) -> None:
        self.state, self.attempt, self.host = latest.state, latest.attempt, latest.host
        self.started_at, self.ended_at = latest.started_at, latest.ended_at
        self.ending, self.exit_status = latest.ending, latest.exit_status
        self.signal, self.code, self.usage = latest.signal, latest.code, latest.usage
        end = now if latest.state == RUNNING else latest.ended_at
        self.seconds = None if end is None else round(max(end - latest.started_at, 0), 3)

    def usage_cells(self) -> Record:
        return {f"usage.{key}": value for key, value in vars(self.usage).items()}

    def add(self, details: Record) -> None:
        """Fill in what is missing from a `Detailer`'s answer, which may be another host's."""
        kinds = {"values": dict, "command": str, "log": str, "result": dict, "result_error": str}
        for key, kind in kinds.items():
            if getattr(self, key) is None and isinstance(details.get(key), kind):
                setattr(self, key, details[key])


class Detailer:
    """Reads what only the user's own disk knows of a sweep's trials."""

    def __init__(self, machine: Machine, name: str, total: int, digest: str) -> None:
        self._logs = Logs(machine.settings, name, total)
        self._folders = self._logs.folders()
        saved = SavedSweep(machine.settings, name).definition()
        is_current = saved and digest in (saved.header.digest, *saved.header.earlier)
        self._definition = saved.definition if saved and is_current else None

    def details(self, trial: int, attempt: TrialAttempt | None) -> Record:
        found: Record = {}
        if self._definition:
            found.update(values=self._definition.values(trial))
            found.update(command=self._definition.shown(trial))
        if attempt and (log := self._logs.find(attempt, self._folders)):
            found.update(log=str(log))
            try:
                found.update(result=read_result(result_path(log)))
            except AdmitError as error:
                if attempt.state != RUNNING:  # else it may be half written
                    found.update(result_error=error.cause)
        return found


def own_sweep(machine: Machine, name: str) -> SweepStatus:
    """One of the user's sweeps with all its trials, from the journals if Redis doesn't have it."""
    try:
        found = read_sweep(machine, current_user(), name, every_trial=True)
    except StoreDown as outage:
        if not (found := from_journals(machine, name)):
            raise
        machine.say(f"{outage}; showing only what the journals on this disk have")
    if found := found or from_journals(machine, name):
        return found
    names = sorted(saved_names(machine.settings))[:20]
    fix = choose_from(name, names) if names else "`admit results` lists yours"
    raise AdmitError(f"you have no sweep {quoted(name)}", fix)


def from_journals(machine: Machine, name: str) -> SweepStatus | None:
    if not (found := read_journals(sweep_folder(machine.settings, name).glob("*.jsonl"))):
        return None
    identity, attempts = found
    counts = tally_of(identity.total, attempts)
    return assemble(identity.user, name, identity.digest, counts, [], attempts, cancelled=False)


def read_result(path: Path) -> Record | None:
    """The JSON object in a trial's result file. Several, as from appending, are merged in order.

    JSON has no NaN or infinity, so those become the text that Python writes for them.
    """
    if not os.path.isfile(path) or not (text := read_small_text(path)):
        return None
    decoder = json.JSONDecoder(parse_constant=str, parse_float=_finite)
    merged: Record = {}
    position = 0
    try:
        while start := _NOT_SPACE.search(text, position):
            one, position = decoder.raw_decode(text, start.start())
            if not isinstance(one, dict) or _depth(one) > _DEEPEST:
                raise ValueError
            merged |= one
    except (ValueError, RecursionError):
        raise AdmitError(f"{path} has no JSON object") from None
    return merged or None


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else json.dumps(number)


def _depth(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, inner), default=0)
