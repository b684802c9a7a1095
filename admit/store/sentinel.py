"""Asking the Sentinels where the primary is.

redis-py reports a wrong password, a wrong name and a timeout alike as "no master found". Taken
for an outage, the first two would leave a host working by its claims alone, for good.
"""

from typing import Any

import redis
from redis import exceptions

from admit.errors import PasswordRefused, StoreError
from admit.store.sockets import TcpConnection
from admit.store.url import RedisUrl
from admit.util.address import is_loopback
from admit.util.text import quoted

# Mistakes in the URL: what the Sentinels did, and the fix.
_NOT_SENTINELS = "don't answer as Sentinels", "check their ports and password in redis_url"
_REFUSED = "refused the password", "give theirs in redis_url, as ?sentinel_password="


class Sentinels(redis.Sentinel):
    def __init__(self, url: RedisUrl, options: dict[str, Any]) -> None:
        login: dict[str, Any] = options | {"password": url.sentinel_password}
        super().__init__([], 0, login)
        pools = (
            redis.ConnectionPool(TcpConnection, host=host, port=port, **login)
            for host, port in url.sentinels
        )
        self.sentinels = [redis.Redis(connection_pool=pool) for pool in pools]
        self._address = url.address

    def discover_master(self, service_name: str) -> tuple[str, int]:
        trouble: Exception | None = None
        mistake: tuple[str, str] | None = None
        service_exists = False
        sentinel: Any
        for sentinel in self.sentinels:
            try:
                state = sentinel.sentinel_masters().get(service_name)
            except exceptions.AuthenticationError:
                mistake = _REFUSED
            except exceptions.ResponseError:
                mistake = _NOT_SENTINELS
            except (exceptions.ConnectionError, exceptions.TimeoutError) as error:
                # A timeout makes the connection rest, so it must not be hidden by another error.
                trouble = trouble if isinstance(trouble, exceptions.TimeoutError) else error
            else:
                if not state:
                    mistake = f"know no service {quoted(service_name)}", "correct it in redis_url"
                elif state["is_sdown"] or state["is_odown"]:
                    service_exists = True
                    trouble = trouble or exceptions.ConnectionError("a failover is awaited")
                else:  # this one is asked first from now on
                    self.sentinels = sorted(self.sentinels, key=lambda s: s is not sentinel)
                    asked = sentinel.connection_pool.connection_kwargs["host"]
                    return _as_seen_from_here(str(state["ip"]), asked), state["port"]
        # One that is down says nothing for the URL, so another's refusal decides.
        if trouble and (service_exists or not mistake):
            raise trouble
        assert mistake  # each Sentinel has given either trouble or a mistake
        kind = PasswordRefused if mistake == _REFUSED else StoreError
        raise kind(f"the Sentinels at {self._address} {mistake[0]}", mistake[1])


def _as_seen_from_here(primary: str, sentinel: str) -> str:
    """The primary's address. If a Sentinel names loopback, it means the Sentinel's machine.

    That is common, because Debian resolves each host's own name to a loopback address.
    """
    return sentinel if is_loopback(primary) and not is_loopback(sentinel) else primary
