"""What the near end asks each host to run. The field names are JSON keys."""

from dataclasses import dataclass

from admit.model.job import Conditions
from admit.model.request import Request


@dataclass(frozen=True)
class Order:
    """See `util.portable_text` for text."""

    id: str
    command: tuple[str, ...]
    folder: str
    umask: int
    request: Request
    variables: tuple[str, ...]
    """As `NAME=VALUE`."""
    conditions: Conditions
    programs: tuple[str, ...]
    """Where the user's shell finds its program."""
    streams: tuple[int, ...]
    """The streams that stdin, stdout and stderr are joined to."""
    is_offered: bool
    """Whether other hosts are asked too."""
    is_quiet: bool
    terminal: tuple[int, ...] = ()
    """The terminal's modes, if the user has one."""
    port: int | None = None
    """The one that `--port` names."""
