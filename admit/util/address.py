"""The addresses on which admit's servers listen."""

import contextlib
import re
import socket
from typing import NamedTuple

from admit.errors import AdmitError, BadRequest
from admit.util.text import quoted

LOOPBACK, EVERY_INTERFACE = "127.0.0.1", "0.0.0.0"
_HOST_AND_PORT = r"(?:\[([\w:.%]+)\]|([\w.-]{1,253}))?(?::([0-9]{1,5}))?"


class Address(NamedTuple):
    host: str
    port: int

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str, default_port: int) -> Address:
    """Read the value of `--listen`: `HOST:PORT`, `[IPv6]:PORT` or `HOST`.

    `PORT` alone is on loopback. `:PORT` is on every interface, as in other Prometheus exporters.
    """
    word = text.strip()
    match = re.fullmatch(_HOST_AND_PORT, f"{LOOPBACK}:{word}" if word.isdigit() else word, re.ASCII)
    if not word or not match or (port := int(match[3] or default_port)) > 65535:
        raise BadRequest(
            f"{quoted(text)} is not an address",
            f"write HOST:PORT, like {EVERY_INTERFACE}:{default_port} or [::]:{default_port}",
        )
    return Address(match[1] or match[2] or EVERY_INTERFACE, port)


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith(("127.", "localhost."))


def reached_from_here(address: Address) -> Address:
    """Where a client on the same machine connects to a server that listens on `address`."""
    loopback = {EVERY_INTERFACE: LOOPBACK, "::": "::1"}
    return address._replace(host=loopback.get(address.host, address.host))


def reached_from_elsewhere(address: Address) -> Address | None:
    """Where a client on another machine, if any can, connects to a server on `address`."""
    if address.host not in (EVERY_INTERFACE, "::"):
        return None if is_loopback(address.host) else address
    import psutil

    own = (a for found in psutil.net_if_addrs().values() for a in found)
    numbers = [a.address for a in own if a.family == socket.AF_INET]
    for name in (socket.getfqdn(), socket.gethostname(), *numbers):
        if not is_loopback(name) and not name.startswith(("localhost", "ip6-")):
            with contextlib.suppress(OSError, UnicodeError):  # a name that nothing resolves
                socket.getaddrinfo(name, None)
                return address._replace(host=name)
    return None


def check_can_listen(address: Address, fix: str) -> None:
    try:
        socket.create_server(address, family=address.family).close()
    except (OSError, TypeError) as error:  # the second is for a name that can't be encoded
        why = (getattr(error, "strerror", None) or str(error)).partition(" (")[0]
        raise AdmitError(f"can't listen on {address}: {why}", fix) from None
