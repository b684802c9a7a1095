"""The hosts that `admit forget` has retired, so that exporters can tell Prometheus of them."""

import time

from admit.store.connection import Connection

_KEPT_SECONDS = 90 * 86400
"""As long as a submitted job that may wait for one."""


def note_forgotten(connection: Connection, host: str) -> None:
    key, now = connection.keys.forgotten, connection.now()
    connection.call("ZADD", key, round(now * 1000), host)
    connection.call("ZREMRANGEBYSCORE", key, 0, round((now - _KEPT_SECONDS) * 1000))


def read_forgotten(connection: Connection, seconds: float = _KEPT_SECONDS) -> dict[str, float]:
    """By name, when each host was forgotten in the last `seconds`. One may have come back since."""
    since_ms = round((time.time() - seconds) * 1000)
    key = connection.keys.forgotten
    hosts = connection.call("ZRANGEBYSCORE", key, since_ms, "+inf")
    times = connection.call("ZMSCORE", key, *hosts) if hosts else ()
    return {host: float(ms) / 1000 for host, ms in zip(hosts, times, strict=True) if ms}
