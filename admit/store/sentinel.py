"""Asking the Sentinels where the primary is.

redis-py reports a wrong password, a wrong name and a timeout alike as "no master found". Taken
for an outage, the first two would leave a host working by its claims alone, for good.
"""

from typing import Any

import redis
from redis import exceptions

from admit.errors import StoreError
from admit.store.url import RedisUrl
from admit.text import quoted


class Sentinels(redis.Sentinel):
    def __init__(self, url: RedisUrl, options: dict[str, Any]) -> None:
        login = {"password": url.sentinel_password}
        super().__init__(url.sentinels, 0, options | login)
        self._place = url.place

    def discover_master(self, service_name: str) -> tuple[str, int]:
        trouble: Exception | None = None
        mistake = ""
        sentinel: Any
        for sentinel in self.sentinels:
            try:
                state = sentinel.sentinel_masters().get(service_name)
            except exceptions.AuthenticationError:
                mistake = "refused the password; give theirs in redis_url, as ?sentinel_password="
            except (exceptions.ConnectionError, exceptions.TimeoutError) as error:
                # A timeout makes the connection rest, so it must not be hidden by another error.
                trouble = trouble if isinstance(trouble, exceptions.TimeoutError) else error
            else:
                if not state:
                    mistake = f"know no service {quoted(service_name)}; correct it in redis_url"
                elif state["is_sdown"] or state["is_odown"]:
                    trouble = trouble or exceptions.ConnectionError("a failover is awaited")
                else:  # this one is asked first from now on
                    self.sentinels = sorted(self.sentinels, key=lambda s: s is not sentinel)
                    return state["ip"], state["port"]
        raise trouble or StoreError(f"the Sentinels at {self._place} {mistake}")
