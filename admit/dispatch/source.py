"""What a dispatcher runs: the trials of `admit sweep`, or the jobs of a Hydra multirun."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from admit.admission.request_context import Avoidance
from admit.dispatch.children import Spawn
from admit.model.outcome import Outcome


class Seat(NamedTuple):
    """Where a trial is to run."""

    token: str
    """The id of its lease."""
    where: str
    """Its devices, in words."""
    variables: Mapping[str, str]
    """Those that put it on them."""
    labels: Mapping[str, str]
    """Of its devices, by UUID."""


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
    spawn: Spawn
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

    def avoidance(self) -> Avoidance:
        """The cards that the next trial should keep off."""

    def take(self, seat: Seat) -> Launch | None:
        """Take the next trial."""
