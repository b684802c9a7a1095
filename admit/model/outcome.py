"""How a command ended, and what follows from that, for submitted jobs and trials alike."""

import enum
from typing import NamedTuple

from admit.model.claim import PREEMPTED
from admit.model.usage import Usage

INTERRUPTED, SUPERSEDED = "interrupted", "superseded"
"""Two more endings of a trial: its sweep was stopped here, or another machine was given it."""
BY_SIGTERM = -15, 128 + 15
"""The statuses of a command that SIGTERM has ended, and of a shell around one."""


class Next(enum.Enum):
    """What becomes of a job or a trial after an attempt."""

    DONE = enum.auto()
    CANCELLED = enum.auto()
    GIVEN_BACK = enum.auto()
    """It was ended through no fault of its own, so it runs again and uses up no retry."""
    RETRIED = enum.auto()
    FAILED = enum.auto()


class Outcome(NamedTuple):
    """How a command ended."""

    ending: str
    status: int
    """Negative for a signal."""
    why: str | None = None
    """Set if admit ended it, or could not start it."""
    usage: Usage | None = None

    @property
    def exit_status(self) -> int | None:
        return self.status if self.status >= 0 else None

    @property
    def signal(self) -> int | None:
        return -self.status if self.status < 0 else None

    def what_next(self, has_retry: bool, is_cancelled: bool = False) -> Next:
        """`is_cancelled` is for a cancel that came too late to be the ending."""
        if self.ending == "finished":
            return Next.DONE
        if self.ending == "cancelled" or is_cancelled:
            return Next.CANCELLED
        if self.ending in (PREEMPTED, INTERRUPTED, SUPERSEDED):
            return Next.GIVEN_BACK
        return Next.RETRIED if has_retry else Next.FAILED
