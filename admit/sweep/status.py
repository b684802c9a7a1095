"""One sweep as `admit status --sweep` shows it. The field names are the keys of its JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from admit.errors import AdmitError, BadRequest
from admit.machine.machine import Machine
from admit.model.code import Code
from admit.model.sweep import (
    FAILED,
    PENDING,
    RUNNING,
    STATES,
    Counts,
    TrialAttempt,
    TrialFailure,
    count_states,
    first_failures,
)
from admit.model.usage import UNKNOWN, Usage
from admit.sweep.condition import Condition
from admit.sweep.progress import active_sweeps
from admit.sweep.state.journal import journal_path, read_journals
from admit.sweep.state.notice import Notice, notice_of
from admit.util.parsing import parse_label
from admit.util.text import quoted
from admit.util.users import current_user
from admit.views.runners import held_parts
from admit.views.running_usage import running_usage

BRIEF = 40
"""Unless all are asked for, a longer sweep lists its running trials and this many failures."""


@dataclass(frozen=True)
class TrialStatus:
    """A trial's latest attempt."""

    trial: int
    state: str
    attempt: int
    host: str
    lease: str
    started_at: float
    ended_at: float | None
    ending: str | None
    exit_status: int | None
    signal: int | None
    code: Code | None
    usage: Usage

    @staticmethod
    def of(a: TrialAttempt) -> "TrialStatus":
        begun = a.trial, a.state, a.number, a.host, a.token, a.started_at
        ending = a.ended_at, a.ending, a.exit_status, a.signal, a.code, a.usage or UNKNOWN
        return TrialStatus(*begun, *ending)

    def as_attempt(self) -> TrialAttempt:
        ending = self.ended_at, self.ending, self.exit_status, self.signal, self.code, self.usage
        begun = self.trial, self.attempt, self.lease, self.state, self.host, self.started_at
        return TrialAttempt(*begun, 0, *ending)


@dataclass(frozen=True)
class SweepHost:
    host: str
    counts: Counts
    active: bool
    """Whether a runner there is being heard from."""
    silent_seconds: float | None
    """Since its last report; None once it has left or been given up on."""


@dataclass(frozen=True)
class SweepStatus:
    user: str
    name: str
    state: str
    """One of `condition.ORDER`."""
    total: int
    counts: Counts
    hosts: list[SweepHost]
    trials: list[TrialStatus]
    """A trial that has never started is not listed."""
    digest: str = ""
    """Of its definition. Empty for another user's sweep with no Redis."""
    reason: str | None = None
    """Why no machine runs it, and which trials have failed."""


def find_sweep(machine: Machine, typed: str, every_trial: bool = False) -> SweepStatus:
    """The sweep named `USER/NAME` or `NAME`: the user's own, or else the one active so named."""
    user, _, name = parse_label(typed).rpartition("/")
    if found := read_sweep(machine, user or current_user(), name, every_trial):
        return found
    active = active_sweeps(machine)
    owners = [sweep.user for sweep in active if sweep.name == name and not user]
    if len(owners) > 1:
        choices = ", ".join(f"{owner}/{name}" for owner in owners[:5])
        raise BadRequest(f"several users have a sweep {quoted(name)}", f"name one of {choices}")
    if owners and (found := read_sweep(machine, owners[0], name, every_trial)):
        return found
    where = "" if machine.has_redis else " on this host, and no Redis is set"
    listed = ", ".join(f"{sweep.user}/{sweep.name}" for sweep in active[:10])
    fix = f"the active ones are {listed}" if active else "check its name"
    raise AdmitError(f"there is no sweep {quoted(typed)}{where}", fix)


def with_running_usage(machine: Machine, sweep: SweepStatus) -> SweepStatus:
    """The sweep with what its running trials have used so far, which only their leases know."""
    found = running_usage(machine, {t.lease for t in sweep.trials if t.state == RUNNING})
    trials = [replace(t, usage=found[t.lease]) if t.lease in found else t for t in sweep.trials]
    return replace(sweep, trials=trials)


def latest_attempt(machine: Machine, sweep: SweepStatus, trial: int) -> TrialAttempt | None:
    """A trial's latest attempt, which a long sweep's status may leave out."""
    if machine.has_redis:
        from admit.store.sweeps import SweepStore

        if found := SweepStore(machine.connection, sweep.user, sweep.name).attempts([str(trial)]):
            return found[0]
    here = _from_this_host(machine, sweep.user, sweep.name, None, every_trial=True)
    return next((t.as_attempt() for t in (here.trials if here else ()) if t.trial == trial), None)


def read_sweep(
    machine: Machine, user: str, name: str, every_trial: bool = False
) -> SweepStatus | None:
    notice = notice_of(machine.folder, user, name)
    if machine.has_redis and not (notice and notice.alive):
        found = _from_redis(machine, user, name, every_trial)
        if found or not notice:
            return found
    return _from_this_host(machine, user, name, notice, every_trial)


def _from_redis(machine: Machine, user: str, name: str, every_trial: bool) -> SweepStatus | None:
    from admit.store.sweeps import ALIVE_SECONDS, SweepStore

    store = SweepStore(machine.connection, user, name)
    if not (overview := store.overview()):
        return None
    runners = store.runners()
    hosts = []
    for host in sorted({*overview.by_host, *(runner.host for runner in runners)}):
        silence = min((r.silent_seconds for r in runners if r.host == host), default=None)
        active = silence is not None and silence < ALIVE_SECONDS
        hosts.append(SweepHost(host, overview.by_host.get(host, count_states(0)), active, silence))
    attempts: Iterable[TrialAttempt]
    if every_trial or sum(overview.counts.values()) <= BRIEF:
        attempts = store.every_attempt()
    else:
        running = [trial for runner in runners for trial in runner.trials]
        attempts = store.attempts(running) + store.failures(BRIEF)
    cancelled = bool(overview.cancelled_by)
    found = user, name, overview.digest, overview.counts, hosts, attempts, cancelled
    return assemble(*found, overview.gave_up, machine)


def _from_this_host(
    machine: Machine, user: str, name: str, notice: Notice | None, every_trial: bool
) -> SweepStatus | None:
    """A sweep with no Redis, from its journal. For another user's, only the notice's counts."""
    counts = notice.counts if notice else None
    attempts: list[TrialAttempt] = []
    digest = ""
    if user == current_user() and (found := read_journals([journal_path(machine.settings, name)])):
        identity, attempts = found
        counts, digest = tally_of(identity.total, attempts), identity.digest
    if not counts:
        return None
    if not every_trial and sum(counts.values()) > BRIEF:
        failures = [attempt for attempt in attempts if attempt.state == FAILED][:BRIEF]
        attempts = [attempt for attempt in attempts if attempt.state == RUNNING] + failures
    silence = notice.silent_seconds if notice and not notice.left else None
    active = bool(notice and notice.alive)
    host = SweepHost(machine.settings.host, counts | {PENDING: 0}, active, silence)
    cancelled, gave_up = (notice.cancelled, notice.gave_up) if notice else (False, ())
    return assemble(user, name, digest, counts, [host], attempts, cancelled, gave_up, machine)


def tally_of(total: int, attempts: Iterable[TrialAttempt]) -> Counts:
    """The counts, from each trial's latest attempt."""
    states = [attempt.state for attempt in attempts]
    return count_states(total, *map(states.count, STATES[1:]))


def assemble(
    user: str,
    name: str,
    digest: str,
    counts: Counts,
    hosts: list[SweepHost],
    attempts: Iterable[TrialAttempt],
    cancelled: bool,
    gave_up: Sequence[TrialFailure] = (),
    machine: Machine | None = None,
) -> SweepStatus:
    """With `machine`, it looks for held parts of a sweep that no host is running."""
    latest = {attempt.trial: attempt for attempt in attempts}
    condition = Condition(
        counts,
        is_heard=any(host.active for host in hosts),
        is_cancelled=cancelled,
        gave_up=gave_up,
        failures=first_failures(a for a in latest.values() if a.state == FAILED),
    )
    if machine and condition.may_be_held:
        condition = replace(condition, is_held=(user, name) in held_parts(machine))
    trials = [TrialStatus.of(latest[trial]) for trial in sorted(latest)]
    state, total = condition.state, sum(counts.values())
    return SweepStatus(user, name, state, total, counts, hosts, trials, digest, condition.reason)
