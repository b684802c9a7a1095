"""redis-py's connections, with a deadline on looking up the server's name.

Its own timeouts begin only once a name is resolved, and with DNS down that takes many seconds.
"""

import ipaddress
import socket
from concurrent import futures
from typing import Any

import redis
from redis.sentinel import SentinelManagedConnection

from admit.errors import Shortage
from admit.util.threads import start_thread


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
        answer: futures.Future[list[Any]] = futures.Future()

    def look_up() -> None:
        try:
            answer.set_result(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            answer.set_exception(error)

    try:
        start_thread("dns", look_up)
    except Shortage:
        look_up()
    try:
        return [address[0] for *_, address in answer.result(seconds)]
    except futures.TimeoutError:
        raise TimeoutError(f"no answer from DNS about {name}") from None
