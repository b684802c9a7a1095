"""How attempts and counts are put into words, by the runner and by `admit status`."""

import signal
from typing import Protocol

from admit.model.claim import PREEMPTED
from admit.model.outcome import INTERRUPTED, SUPERSEDED
from admit.model.sweep import DONE, EXCUSED, FAILED, LOST, PENDING, RUNNING, Counts

_ENDINGS = {
    "time_limit": "time limit",
    "idle": "idle timeout",
    "cancelled": "cancelled",
    PREEMPTED: "preempted",
    INTERRUPTED: "stopped",
    LOST: "its runner fell silent",
    SUPERSEDED: "given to another machine",
    EXCUSED: "failed on a broken machine",
}


class Ended(Protocol):
    @property
    def ending(self) -> str | None: ...
    @property
    def exit_status(self) -> int | None: ...
    @property
    def signal(self) -> int | None: ...


def how_it_ended(attempt: Ended) -> str:
    if attempt.ending in _ENDINGS:
        return _ENDINGS[attempt.ending]
    if attempt.signal:
        names = {member.value: member.name for member in signal.Signals}
        return f"killed by {names.get(attempt.signal, f'signal {attempt.signal}')}"
    return "" if attempt.exit_status is None else f"exit status {attempt.exit_status}"


def tally(counts: Counts) -> str:
    """As in `3 of 10 done, 1 failed, 6 pending`."""
    rest = (f", {counts[state]:,} {state}" for state in (FAILED, RUNNING, PENDING) if counts[state])
    return f"{counts[DONE]:,} of {sum(counts.values()):,} done{''.join(rest)}"
