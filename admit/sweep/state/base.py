"""What a runner needs of a sweep's state, whether that is in Redis or in its own journal."""

import time
from typing import Protocol

from admit.model.sweep import RUNNING, Attempt, Identity, ReportReply

BATCH = 500
"""The most results read from a journal at once."""


class SweepState(Protocol):
    """Which trials are pending, running, done and failed. Calls to it must not overlap."""

    def join(self, wanted: Identity, restart: bool) -> None:
        """Begin the journal, or raise if the name stands for another definition."""

    def report(self, take: str | None = None, leaving: bool = False) -> ReportReply:
        """Deliver what is new in the journal. Given a token, also take a trial under it."""

    def reopen_failed(self) -> int: ...

    def failures(self, most: int) -> list[Attempt]: ...


def first_attempt(trial: int, token: str, host: str) -> Attempt:
    return Attempt(trial, 1, token, RUNNING, host, timestamp())


def timestamp() -> float:
    return round(time.time(), 3)  # Lua keeps 14 digits
