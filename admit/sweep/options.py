"""The options that only a sweep has. They may differ between its machines and its runs."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from admit.errors import BadRequest
from admit.model.sweep import Ticket
from admit.util.parsing import named
from admit.util.text import quoted
from admit.util.units import parse_duration

# After an outage, a machine can take about this long to be heard again.
SHORTEST_SILENCE = 5.0


@dataclass(frozen=True)
class SweepOptions:
    parallel: int | None
    retries: int
    requeue_after: float
    broken_after: int
    log_dir: str | None
    retry_failed: bool = False
    restart: bool = False
    extend: bool = False

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "SweepOptions":
        """Check these options and remove them from `flags`."""
        values = {field.name: flags.pop(field.name) for field in dataclasses.fields(cls)}
        values["requeue_after"] = named("--requeue-after", _silence, values["requeue_after"])
        for option, least in (("parallel", 1), ("retries", 0), ("broken_after", 0)):
            if (value := values[option]) is not None and value < least:
                flag = option.replace("_", "-")
                raise BadRequest(f"--{flag} {value} is too low", f"give {least} or more")
        if values["extend"] and values["restart"]:
            raise BadRequest("--extend and --restart contradict each other", "give one")
        return cls(**values)


class Part(NamedTuple):
    """What a runner must know when it is a host's part in a submitted sweep."""

    ticket: Ticket
    is_resumed: bool
    will_resume: Callable[[], bool]
    """Whether it is started again, should a signal end it now."""


def check_name(name: str) -> None:
    if not name:
        raise BadRequest("a sweep needs a name, by which machines join and resume it", "add --name")
    if "/" in name:
        raise BadRequest(f"--name {quoted(name)} would be read as USER/NAME", "leave out the /")


def _silence(text: str) -> float:
    if (seconds := parse_duration(text)) < SHORTEST_SILENCE:
        raise BadRequest(
            f"{quoted(text)} would take a busy machine for a dead one",
            f"use {SHORTEST_SILENCE:g}s or more",
        )
    return seconds
