"""What is stored about a sweep, in Redis and in a journal. None of it is a command."""

import heapq
import re
from collections.abc import Iterable
from dataclasses import field, replace

from admit.errors import AdmitError, Cancelled
from admit.model.claim import ID_PATTERN
from admit.model.code import Code
from admit.model.usage import Usage
from admit.util.data import Frozen
from admit.util.text import quoted

FORMAT = 1
PENDING, RUNNING, DONE, FAILED = STATES = "pending", "running", "done", "failed"

# Why an attempt gave its trial back, beside the endings of a claim and those in `outcome.py`.
LOST = "lost"
"""Its runner fell silent, or was killed."""
EXCUSED = "excused"
"""It failed on a machine that then proved to be broken."""

MOST_FAILURES_NAMED = 10
"""In a sweep's one line of status."""

Counts = dict[str, int]
"""Trials by state. All four states are always there."""


class Identity(Frozen):
    """What makes two runs the same sweep. Machines work together only if all of it agrees."""

    user: str
    name: str
    digest: str
    total: int
    epoch: int
    """0 at first; after a restart, its time in milliseconds."""


class Ticket(Frozen):
    """What a submitted sweep's hosts join it by. A later cancel or restart makes it void.

    Without it, a host that starts late, or after a reboot, would resume a cancelled sweep.
    """

    epoch: int
    issued_at: int
    """In milliseconds, by the clock of the sweep's state."""


class TrialAttempt(Frozen):
    """One try at a trial. A trial's state is that of its latest attempt."""

    trial: int
    number: int
    """From 1."""
    token: str
    """The id of its lease, which every report on it must show."""
    state: str
    host: str
    started_at: float
    failures: int = 0
    """So far, as counted against --retries."""
    ended_at: float | None = None
    ending: str | None = None
    exit_status: int | None = None
    signal: int | None = None
    code: Code | None = None
    usage: Usage | None = None

    def __post_init__(self) -> None:
        # The token goes into the name of a log file.
        if self.state not in STATES or not re.fullmatch(ID_PATTERN, self.token):
            raise ValueError("not an attempt")

    def reopened(self) -> "TrialAttempt":
        return replace(self, state=PENDING, failures=0)


class TrialFailure(Frozen):
    """As much of a failed attempt as anyone in the pool is shown."""

    trial: int
    host: str
    ending: str | None = None
    exit_status: int | None = None
    signal: int | None = None


def first_failures(attempts: Iterable[TrialAttempt]) -> tuple[TrialFailure, ...]:
    first = heapq.nsmallest(MOST_FAILURES_NAMED, attempts, lambda attempt: attempt.trial)
    return tuple(TrialFailure(a.trial, a.host, a.ending, a.exit_status, a.signal) for a in first)


class GaveUp(Frozen):
    """Why a host has taken no more of a sweep's trials: these failed at once, in a row."""

    failures: tuple[TrialFailure, ...]


class ReportReply(Frozen):
    """What a runner learns each time that it reports."""

    counts: Counts
    available: bool = False
    """Whether there is a trial to take now."""
    taken: TrialAttempt | None = None
    superseded: list[str] = field(default_factory=list)
    """The tokens of its attempts whose trials have been given to others."""
    ended_by: str | None = None
    """Why its trials must stop, if the sweep was cancelled or restarted."""
    code: Code | None = None
    """The sweep's. A runner that has another gets no trial."""


class KeptCode(Frozen):
    """The code that a sweep has so far."""

    code: Code
    digest: str
    """Of the sweep's definition."""
    epoch: int
    fingerprints: str = ""
    """Eight hex digits for each file, by which a host with no copy tells which files differ."""


class CodeTerms(Frozen):
    """The code that a runner joins with."""

    code: Code
    fingerprints: str
    replaces: str | None
    """The id of the sweep's code that it knows of, and means to take the place of."""


class OtherCode(AdmitError):
    """The sweep has been given other code since a runner last looked."""

    def __init__(self) -> None:
        super().__init__("another machine has just changed the sweep's code", "run this again")


class SweepProgress(Frozen):
    """A sweep's counts. The last four fields are known only from Redis."""

    user: str
    name: str
    counts: Counts
    by_host: dict[str, Counts]
    """A pending trial is no host's, so that count is 0 here."""
    cancelled_by: str | None = None
    digest: str = ""
    heard_at: float = 0.0
    gave_up: tuple[TrialFailure, ...] = ()
    """The failures after which hosts have taken no more trials, in its latest run."""

    @property
    def is_unfinished(self) -> bool:
        return bool(self.counts[PENDING] or self.counts[RUNNING])


def count_states(total: int, running: int = 0, done: int = 0, failed: int = 0) -> Counts:
    pending = max(total - running - done - failed, 0)
    return {PENDING: pending, RUNNING: running, DONE: done, FAILED: failed}


def too_new(what: str) -> AdmitError:
    return AdmitError(f"{what} was written by a newer admit", "upgrade admit on this machine")


def void_ticket() -> Cancelled:
    return Cancelled("the sweep has been cancelled or restarted since this was submitted")


class Changed(AdmitError):
    """The name belongs to a sweep with another definition, whose digest this has."""

    def __init__(self, name: str, digest: str) -> None:
        super().__init__(
            f"sweep {quoted(name)} was begun with another command, grid or file",
            "choose another --name, or add --restart to forget its results",
        )
        self.digest = digest
