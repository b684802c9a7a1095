"""`admit logs --sweep`: a trial's output, from this disk if it is there and else by SSH."""

import re
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import BinaryIO

from admit.batch.commands import logs
from admit.batch.hosts import ssh
from admit.batch.records.lookup import JobLookup
from admit.errors import AdmitError, BadRequest, StoreDown
from admit.machine.machine import Machine
from admit.model.sweep import DONE, FAILED, RUNNING, TrialAttempt
from admit.sweep.logs import Logs, Tail
from admit.sweep.status import SweepStatus, find_sweep, latest_attempt, read_sweep
from admit.util import records
from admit.util.files import os_error_as
from admit.util.text import quoted
from admit.util.users import current_user

_PAUSE_SECONDS = 0.3
_APPEARS_WITHIN = 2.0
"""An attempt begins a moment before its log."""


class TrialLogs:
    """The logs of one of the user's sweeps, on whichever hosts have them."""

    def __init__(self, lookup: JobLookup, name: str, total: int) -> None:
        self._lookup, self._machine, self._name = lookup, lookup.machine, name
        self._logs = Logs(lookup.machine.settings, name, total)
        self._terms = {"sweep": name, "total": total}

    def show(self, attempt: TrialAttempt, output: BinaryIO, wanted: logs.Wanted) -> None:
        """Write an attempt's log. To follow it is to go on until the attempt has ended."""
        if attempt.host != self._lookup.host and not self._logs.find(attempt):
            if address := self.address_of(attempt.host):
                with ssh.Call(self._machine.settings, address) as call:
                    terms = self._terms | {"attempt": records.to_record(attempt)}
                    tail = logs.ask_for_log(call, "trial_log", wanted, **terms)
                    logs.show_tail(tail, output, self._machine.say)
                    return call.copy_rest(logs.writer(output))
            words = f"admit logs {wanted.as_typed}--sweep {shlex.quote(self._name)} {attempt.trial}"
            far = words if shlex.quote(self._name) == self._name else shlex.quote(words)
            raise AdmitError(
                f"trial {attempt.trial} is on {attempt.host}, which is not among your hosts",
                f"run `ssh -- {shlex.quote(attempt.host)} {far}`",
            )
        with self.open(attempt) as log:
            logs.show_tail(logs.read_tail(log, wanted), output, self._machine.say)
            is_over = (lambda: self.has_ended(attempt)) if wanted.follow else None
            return logs.copy(log, logs.writer(output), is_over)

    def open(self, attempt: TrialAttempt) -> BinaryIO:
        deadline = time.monotonic() + _APPEARS_WITHIN * (attempt.state == RUNNING)
        while not (path := self._logs.find(attempt)):
            if time.monotonic() >= deadline:
                raise AdmitError(f"there is no log of trial {attempt.trial}", "was it deleted?")
            time.sleep(_PAUSE_SECONDS)
        with os_error_as(AdmitError, f"can't read {path}", "check its disk"):
            return path.open("rb", buffering=0)

    def has_ended(self, attempt: TrialAttempt) -> bool:
        """Whether it has ended, or has no runner left to say when it does."""
        try:
            sweep = read_sweep(self._machine, current_user(), self._name)
        except StoreDown:
            return False
        if not sweep or not any(host.active for host in sweep.hosts if host.host == attempt.host):
            return True
        return not any(t.lease == attempt.token and t.state == RUNNING for t in sweep.trials)

    def tails(self, attempts: Sequence[TrialAttempt], addresses: Mapping[str, str]) -> list[Tail]:
        """The end of each log that is on this disk, or on one of these hosts."""
        tails = {attempt: self._logs.tail(attempt) for attempt in attempts}
        missing = [a for a in attempts if not tails[a].is_here and a.host != self._lookup.host]

        def fetch(host: str) -> None:
            wanted = [attempt for attempt in missing if attempt.host == host]
            terms = {"attempts": list(map(records.to_record, wanted)), **self._terms}
            reply = ssh.ask(self._machine.settings, addresses[host], "trial_tails", **terms)
            for attempt, record in zip(wanted, reply["tails"], strict=True):
                tails[attempt] = replace(records.from_record(Tail, record), is_here=False)

        ssh.on_each(fetch, {attempt.host for attempt in missing} & addresses.keys())
        return [tails[attempt] for attempt in attempts]

    def address_of(self, host: str) -> str | None:
        """How to reach a host that the user's settings name, or a sweep's `--on` has."""
        if address := self._lookup.address_of(host, None):
            return address
        parts = self._lookup.look_again().parts()
        addresses = (self._lookup.address_of(host, job) for job in reversed(parts))
        return next(filter(None, addresses), None)


def show_trial_log(
    lookup: JobLookup, name: str, typed: str | None, output: BinaryIO, wanted: logs.Wanted
) -> None:
    """Write the log of a trial's latest attempt. To follow it is to show its next ones too.

    With no trial typed, it is the one that started last.
    """
    machine, follow = lookup.machine, wanted.follow
    sweep = find_sweep(machine, name)
    if sweep.user != current_user():
        raise AdmitError(f"sweep {quoted(sweep.name)} is {sweep.user}'s", "name a sweep of yours")
    trial = _newest_trial(machine, sweep) if typed is None else _parse_trial(typed, sweep)
    trial_logs = TrialLogs(lookup, sweep.name, sweep.total)
    attempt, shown = latest_attempt(machine, sweep, trial), None
    if not attempt:
        waits = follow and sweep.state != "cancelled"
        advice = "its output follows when it does" if waits else "-f waits for it"
        machine.say(f"trial {trial} has not started; {advice}")
    while True:
        if attempt and attempt.token != shown:
            trial_logs.show(attempt, output, wanted)
            shown = attempt.token
        wanted = replace(wanted, tail=None)  # all of a later attempt's output is new
        is_over = attempt and attempt.state in (DONE, FAILED)
        # A sweep that has just been submitted is `stopped`, until its first host joins.
        may_go_on = sweep.state in ("running", "held") or (sweep.state == "stopped" and not shown)
        if not follow or is_over or not may_go_on:
            return
        time.sleep(_PAUSE_SECONDS)
        try:
            sweep = read_sweep(machine, sweep.user, sweep.name) or sweep
            attempt = latest_attempt(machine, sweep, trial)
            machine.note_outage(None)
        except StoreDown as outage:
            machine.note_outage(outage, "waiting for it")


def _newest_trial(machine: Machine, sweep: SweepStatus) -> int:
    trials = [trial for trial in sweep.trials if trial.state == RUNNING]
    trials = trials or (read_sweep(machine, sweep.user, sweep.name, True) or sweep).trials
    newest = max(trials, key=lambda trial: trial.started_at, default=None)
    if newest:
        machine.say(f"showing trial {newest.trial}")
    return newest.trial if newest else 0


def _parse_trial(typed: str, sweep: SweepStatus) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", typed.strip()) or int(typed) >= sweep.total:
        raise BadRequest(
            f"sweep {quoted(sweep.name)} has no trial {quoted(typed)}",
            f"give a number from 0 to {sweep.total - 1}",
        )
    return int(typed)
