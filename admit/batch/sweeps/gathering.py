"""Gathering a sweep's results: from this disk, and by SSH from the hosts that don't share it."""

import time
from collections import defaultdict
from collections.abc import Iterable

from admit.batch.hosts import ssh
from admit.batch.hosts.code_transfer import fetch_code
from admit.batch.records.lookup import JobLookup
from admit.batch.sweeps.trial_logs import TrialLogs
from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.model.sweep import TrialAttempt
from admit.sweep.results import Detailer, TrialResult
from admit.sweep.status import SweepStatus, with_running_usage
from admit.util import records
from admit.util.text import counted

_TRIALS_PER_QUESTION = 2000


def gather(machine: Machine, sweep: SweepStatus) -> list[TrialResult]:
    """A row for each trial. It says what it had to leave out."""
    rows, now = [TrialResult(trial, sweep.name) for trial in range(sweep.total)], time.time()
    attempts: dict[int, TrialAttempt] = {}
    for latest in with_running_usage(machine, sweep).trials:
        if latest.trial < sweep.total:
            rows[latest.trial].note(latest, now)
            attempts[latest.trial] = latest.as_attempt()
    here = Detailer(machine, sweep.name, sweep.total, sweep.digest)
    elsewhere: dict[str, list[TrialAttempt]] = defaultdict(list)
    for row in rows:
        row.add(here.details(row.trial, attempts.get(row.trial)))
        if row.host and row.host != machine.settings.host and None in (row.log, row.values):
            elsewhere[row.host].append(attempts[row.trial])
    if elsewhere:
        _ask_hosts(machine, sweep, elsewhere, rows)
    if any(row.values is None for row in rows):
        machine.say("some values are missing; run the sweep's command here once, to keep them")
    if errors := [row.result_error for row in rows if row.result_error]:
        machine.say(errors[0] + f" (like {counted(len(errors) - 1, 'other')})" * (len(errors) > 1))
    return rows


def fetch_sweeps_code(machine: Machine, version: str, hosts: Iterable[str]) -> None:
    """Have a version in this host's store, from any of these hosts that the user has named."""
    trial_logs = TrialLogs(JobLookup(machine), "", 1)
    addresses = (trial_logs.address_of(host) for host in hosts if host != machine.settings.host)
    fetch_code(machine.settings, version, filter(None, addresses))


def _ask_hosts(
    machine: Machine,
    sweep: SweepStatus,
    wanted: dict[str, list[TrialAttempt]],
    rows: list[TrialResult],
) -> None:
    trial_logs = TrialLogs(JobLookup(machine), sweep.name, sweep.total)
    addresses = {host: trial_logs.address_of(host) for host in wanted}
    terms = {"sweep": sweep.name, "total": sweep.total, "digest": sweep.digest}

    def ask(host: str) -> None:
        if not (address := addresses[host]):
            raise AdmitError(
                f"{host}, which is not among your hosts", "add it to the setting hosts"
            )
        with ssh.Call(machine.settings, address) as call:
            for first in range(0, len(wanted[host]), _TRIALS_PER_QUESTION):
                some = wanted[host][first : first + _TRIALS_PER_QUESTION]
                reply = call.ask("trial_details", attempts=[*map(records.to_record, some)], **terms)
                for attempt, details in zip(some, reply["details"], strict=False):
                    rows[attempt.trial].add(details)

    for host, error in zip(wanted, ssh.on_each(ask, wanted), strict=True):
        if error:
            machine.say(f"the results of {counted(len(wanted[host]), 'trial')} are on {error}")
