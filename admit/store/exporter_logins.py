"""The exporters' passwords that work while the pool has two, as digests in Redis.

Prometheus has one password for all hosts, and the hosts learn the pool's new one at different
times. So for that while each exporter accepts both, whichever it knows itself.
deploy/make-secrets writes the same key.
"""

from collections.abc import Iterable

from admit.store.connection import Connection
from admit.store.url import digest_of

KEY = "admit:exporter-logins"
"""String: digests with spaces between. It is in no namespace, since a password is in none."""


def accept_logins(connection: Connection, tokens: Iterable[str], seconds: float) -> None:
    """Have every exporter accept these for so long, in place of any earlier ones."""
    if seconds > 0:
        digests = " ".join(map(digest_of, tokens))
        connection.call("SET", KEY, digests, "EX", int(seconds) + 1)
    else:
        connection.call("UNLINK", KEY)


def accepts_any(connection: Connection, tokens: Iterable[str]) -> bool:
    return not set(map(digest_of, tokens)).isdisjoint((connection.call("GET", KEY) or "").split())
