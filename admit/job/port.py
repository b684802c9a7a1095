"""A TCP port for each job, so that two on one host can each run a server or a rendezvous.

A job may take minutes to listen, and no other job must be given its port meanwhile. So its
supervisor binds a Unix socket that is named after the port. Like the port, that name belongs to one
network namespace, and goes with the process.
"""

import contextlib
import errno
import os
import re
import socket
from collections.abc import Iterable, Iterator

from admit.errors import AdmitError, BadRequest, Shortage
from admit.util.text import quoted

PORT = "ADMIT_PORT"
PORTS = range(20000, 29000)
"""Below those that Linux gives to outgoing connections, and PyTorch's default of 29500."""
_MOST_TRIES = 200


class Port:
    """A port that nothing uses, and that no other job gets until `close`: `preferred`, if free."""

    def __init__(self, preferred: int | None = None) -> None:
        try:
            self._mark = socket.socket(socket.AF_UNIX)
        except OSError as error:
            Shortage.raise_if(error, "choose a port")
            raise
        for number in _candidates(preferred):
            if is_free(number):
                with contextlib.suppress(OSError):
                    self._mark.bind(f"\0admit-port-{number}")
                    self.number = number
                    return
        self.close()
        raise Shortage(f"no port from {PORTS[0]} to {PORTS[-1]} is free", "run less at once")

    @property
    def variables(self) -> dict[str, str]:
        return {PORT: str(self.number)}

    def close(self) -> None:
        self._mark.close()


def parse_port(value: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text := value.strip()) or not 1 <= int(text) <= 65535:
        raise BadRequest(f"{quoted(value)} is not a port", "write one number, such as 8888")
    return int(text)


def exact_port(number: int) -> Port:
    if (port := Port(number)).number != number:
        raise port_in_use(number, "it is in use, or only root may have it")
    return port


def port_in_use(number: int, why: str) -> AdmitError:
    return AdmitError(f"can't listen on port {number}: {why}", "give --port another")


def with_port(words: Iterable[str], number: int) -> list[str]:
    """A command with `{port}` filled in. `${port}` is a shell's own."""
    return [re.sub(r"(?<!\$)\{port\}", str(number), word) for word in words]


def is_free(number: int) -> bool:
    """Whether a server could listen on this port, on every address."""
    for family in socket.AF_INET, socket.AF_INET6:
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(("", number))
        except OSError as error:  # any other means that the host lacks this family
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                return False
    return True


def _candidates(preferred: int | None) -> Iterator[int]:
    if preferred:
        yield preferred
    for _ in range(_MOST_TRIES):  # not by `random`, which a user's program may have seeded
        yield PORTS[int.from_bytes(os.urandom(4), "big") % len(PORTS)]
