"""redis-py's connections, with a deadline on looking up the server's name.

Its own timeouts begin only once a name is resolved, and with DNS down that takes many seconds.
"""

import functools
import ipaddress
import socket
from concurrent import futures
from typing import Any

import redis
from redis.sentinel import SentinelManagedConnection

from admit.errors import Shortage
from admit.util.threads import on_a_thread


class TcpConnection(redis.Connection):
    def _connect(self) -> Any:
        name = self.host
        *first, last = _addresses(name, self.socket_connect_timeout)
        try:
            for self.host in first:
                try:
                    return super()._connect()  # type: ignore[no-untyped-call]
                except OSError:
                    continue
            self.host = last
            return super()._connect()  # type: ignore[no-untyped-call]
        finally:
            self.host = name  # TLS checks the certificate against this


class TlsConnection(redis.SSLConnection, TcpConnection):
    """TLS over a `TcpConnection`."""


class PrimaryConnection(SentinelManagedConnection, TcpConnection):
    """A `TcpConnection` to whichever server the Sentinels name."""


def _addresses(name: str, seconds: float | None) -> list[str]:
    try:
        return [str(ipaddress.ip_address(name))]
    except ValueError:
        look_up = functools.partial(socket.getaddrinfo, name, None, type=socket.SOCK_STREAM)
    try:
        found = on_a_thread("dns", look_up).result(seconds)
    except Shortage:
        found = look_up()
    except futures.TimeoutError:
        raise TimeoutError(f"no answer from DNS about {name}") from None
    return [str(address[0]) for *_, address in found]
