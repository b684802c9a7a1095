"""What a runner needs of a sweep's state, whether that is in Redis or in its own journal."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from admit.model.code import Code
from admit.model.sweep import (
    RUNNING,
    CodeTerms,
    Identity,
    ReportReply,
    Ticket,
    TrialAttempt,
    TrialFailure,
)

BATCH = 500
"""The most results read from a journal at once."""


class Membership(NamedTuple):
    """What another process needs to report for a runner of a sweep in Redis."""

    earlier: str
    joined_at: int
    requeue_after: float


class SweepState(Protocol):
    """Which trials are pending, running, done and failed. Calls to it must not overlap."""

    def join(
        self,
        wanted: Identity,
        restart: bool,
        ticket: Ticket | None,
        earlier: Sequence[str],
        code: CodeTerms | None = None,
    ) -> int:
        """Begin the journal, and return the epoch. A sweep with an `earlier` digest is extended.

        Raises if the name has another definition, the ticket is void, or `code` is out of date.
        """

    def extend(self, wanted: Identity, earlier: Sequence[str]) -> None:
        """Go on with a definition by which another process has extended the sweep."""

    def listen_for_the_end(self, ring: Callable[[], None]) -> None:
        """Have `ring` called when another machine finishes the sweep, if that can be heard."""

    def issue_ticket(self) -> Ticket:
        """A ticket by which others join the sweep as it is now."""

    def take_hook(self, hook: str) -> bool:
        """Whether `on_start` or `on_end` falls to this runner, of all in this run of the sweep."""

    def report(
        self,
        take: str | None = None,
        leaving: bool = False,
        code: Code | None = None,
        gave_up: tuple[TrialFailure, ...] = (),
    ) -> ReportReply:
        """Deliver what is new in the journal. Given a token, also take a trial under it.

        `code` is the runner's, which the attempt then has. `gave_up` has the failures after which
        it takes no more trials, if it has given up.
        """

    def membership(self) -> Membership | None: ...

    def progress_of(self, trial: int) -> tuple[str, int]:
        """A trial's state and, unless it is done, the number of its latest attempt."""

    def reopen_failed(self) -> int: ...

    def failures(self, most: int) -> list[TrialAttempt]: ...


def first_attempt(trial: int, token: str, host: str, code: Code | None) -> TrialAttempt:
    return TrialAttempt(trial, 1, token, RUNNING, host, timestamp(), code=code)


def timestamp() -> float:
    return round(time.time(), 3)  # Lua keeps 14 digits
