"""How a running sweep and the display of its progress see each other."""

from collections.abc import Sequence
from typing import Protocol

from admit.dispatch.dispatcher import Dispatched
from admit.machine.machine import Machine
from admit.model.sweep import ReportReply, TrialAttempt
from admit.sweep.definition import Definition
from admit.sweep.logs import Tail


class Shown(Protocol):
    """What a display reads: this machine's worker, or the follower of a submitted sweep."""

    machine: Machine
    definition: Definition
    latest: ReportReply

    @property
    def reported(self) -> bool: ...

    def is_spent(self) -> bool: ...

    def failures(self, most: int) -> list[TrialAttempt]: ...

    def tails(self, attempts: Sequence[TrialAttempt]) -> list[Tail]: ...


class Audience(Protocol):
    """What shows a sweep's progress. Its methods are called from any thread."""

    def say(self, message: str) -> None: ...

    def started(self, attempt: TrialAttempt, where: str) -> None: ...

    def ended(self, attempt: TrialAttempt) -> None: ...

    def tick(self) -> None: ...

    def begin(self, sweep: Shown, name: str, where: str) -> None: ...

    def end(self) -> None: ...

    def sum_up(self, result: Dispatched) -> None: ...
