"""What every kind of trials has in common."""

import shlex
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from admit.errors import BadRequest
from admit.sweep.trials.placeholders import TRIAL, is_dropped, placeholders, substitute

if TYPE_CHECKING:
    from admit.sweep.trials.rows import Rows

MAX_TRIALS = 1_000_000
Misreading = tuple[str, str]
"""What some input does that its writer can hardly have meant, and the fix."""


def misread(subject: str, does: str, fix: str) -> BadRequest:
    return BadRequest(f"{subject} {does}", f"{fix}; if it is meant, add --literal")


class Trials(Protocol):
    """Commands in the order in which they were given.

    An `index` is a place in that order. It is also the `trial`'s number, unless the sweep has been
    extended. `variables` are those of the trial's lease.
    """

    total: int
    digest: str
    rows: "Rows | None"
    """What was read from a file."""

    def words(self, index: int, trial: int, variables: Mapping[str, str]) -> list[str]: ...

    def shown(self, index: int, trial: int, variables: Mapping[str, str]) -> str:
        """The command, as a shell would take it."""

    def values(self, index: int) -> dict[str, str]: ...

    def label(self, index: int, trial: int) -> str:
        """What sets the trial apart, if anything but its number does."""

    def key(self, index: int) -> Hashable:
        """What the same trial has in any other order."""


class Template:
    """Trials that share one command, and fill its `{names}` with values of their own."""

    rows: "Rows | None" = None

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self.names = list(dict.fromkeys(name for word in command for name in placeholders(word)))
        needed = {name for word in command for name in placeholders(word, optional=False)}
        self.may_be_empty = set(self.names) - needed
        """The names that are always written as `{name?}`."""

    def values(self, index: int) -> dict[str, str]:
        raise NotImplementedError

    def words(self, index: int, trial: int, variables: Mapping[str, str]) -> list[str]:
        values = self.values(index) | {TRIAL: str(trial)}
        kept = (word for word in self._command if not is_dropped(word, values))
        return [substitute(word, values, variables) for word in kept]

    def shown(self, index: int, trial: int, variables: Mapping[str, str]) -> str:
        return shlex.join(self.words(index, trial, variables))

    def label(self, index: int, trial: int) -> str:
        return " ".join(f"{name}={value}" for name, value in self.values(index).items())

    def key(self, index: int) -> Hashable:
        return tuple(value for _, value in sorted(self.values(index).items()))
