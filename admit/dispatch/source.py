"""What a dispatcher runs: the trials of `admit sweep`, or the jobs of a Hydra multirun."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from admit.model.outcome import Outcome


@dataclass
class Launch:
    """One trial that has been taken from its source, and how to start it."""

    trial: int
    attempt: int
    words: Sequence[str]
    on_end: Callable[[Outcome], None]
    """Called once, from any thread, before the devices are released."""
    put_back: Callable[[], None]
    """Called instead, if admit lacked the means to start it. It is then to be taken again."""
    popen: dict[str, Any] = field(default_factory=dict)
    descriptors: Sequence[int] = ()
    environment: Mapping[str, str] | None = None
    """In place of this process's. The variables of its lease are added."""


class TrialSource(Protocol):
    """Where a dispatcher gets its trials. It calls `Dispatcher.poke` when an answer changes."""

    def has_work(self) -> bool:
        """Whether there is a trial to take now."""

    def trials_left(self) -> int:
        """About how many there are to take."""

    def is_spent(self) -> bool:
        """Whether there never will be again."""

    def take(self, token: str, where: str, variables: Mapping[str, str]) -> Launch | None:
        """Take the next trial, under the lease with this id.

        `where` describes its devices, and `variables` are those that put it on them.
        """
