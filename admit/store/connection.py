"""The connection to Redis, and the difference between "down" and "says no"."""

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url as redis_options
from redis.retry import Retry

from admit.errors import ConfigError, StoreDown, StoreError
from admit.store.keys import Keys
from admit.store.sentinel import Sentinels
from admit.store.url import RedisUrl, parse_url

TIMEOUT = 2.0
# After a timeout, calls fail at once for this long, so that each doesn't wait for its own.
_REST_SECONDS = 3.0
_LUA = os.path.join(os.path.dirname(__file__), "lua")

Argument = str | int | float


class Connection:
    """Safe to share between threads. Its errors are StoreDown or StoreError, with no password."""

    def __init__(self, url: str, namespace: str) -> None:
        self._url = parse_url(url)
        self.place = self._url.place
        self.keys = Keys(namespace)
        self._resting: tuple[float, str] = (0.0, "")
        try:
            self.client = _client(self._url)
        except (ValueError, TypeError, exceptions.RedisError):
            raise ConfigError("redis_url has a bad option after its '?'; remove it") from None

    def call(self, *command: Argument) -> Any:
        """One command, which must be safe to repeat."""
        return self._attempt(lambda: self.client.execute_command(*command))

    def run(self, script: str, keys: Sequence[str], *arguments: Argument) -> Any:
        """Run `lua/<script>.lua`."""
        source, digest = _script(script)

        def send() -> Any:
            try:
                return self.client.execute_command("EVALSHA", digest, len(keys), *keys, *arguments)
            except exceptions.NoScriptError:
                return self.client.execute_command("EVAL", source, len(keys), *keys, *arguments)

        return self._attempt(send)

    def now(self) -> float:
        """Redis's clock."""
        seconds, microseconds = self.call("TIME")
        return float(seconds + microseconds / 1e6)

    def close(self) -> None:
        self.client.connection_pool.disconnect(inuse_connections=False)

    def _attempt(self, send: Callable[[], Any]) -> Any:
        until, complaint = self._resting
        if time.monotonic() < until:
            raise StoreDown(complaint)
        with self.plain_errors():
            try:
                return send()
            except (exceptions.ConnectionError, exceptions.ReadOnlyError):
                return send()  # a dropped reply, a restart or a failover

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.RedisError, OSError, UnicodeError) as error:
            plain = self._explain(error)
            if isinstance(error, exceptions.TimeoutError):
                self._resting = time.monotonic() + _REST_SECONDS, str(plain)
            raise plain from None

    def _explain(self, error: Exception) -> StoreError:
        detail = " ".join(str(error).split())
        for password in self._url.passwords:
            detail = detail.replace(password, "***")
        words, server = str(error).lower(), f"Redis at {self.place}"
        if isinstance(error, exceptions.AuthenticationError) or any(
            sign in words for sign in ("wrongpass", "noauth", "unauthenticated", "any password")
        ):
            return StoreError(f"{server} refused the user or password; correct them in redis_url")
        if isinstance(error, exceptions.NoPermissionError) or any(
            sign in words for sign in ("executing the script", "acl failure", "no permissions")
        ):
            return StoreError(f"{server} denies this user a command or key; see docs/redis.md")
        if "certificate" in words or "wrong_version_number" in words:
            return StoreError(
                f"TLS to {server} failed ({detail[:200]}); check that it speaks TLS, and add "
                "?ssl_ca_certs=FILE to redis_url for a private CA"
            )
        if "db index" in words or isinstance(error, exceptions.InvalidResponse | UnicodeError):
            return StoreError(f"{server} can't be used ({detail[:200]}); correct redis_url")
        if isinstance(error, exceptions.ResponseError):
            return StoreDown(f"{server} is failing ({detail[:200]})")
        if isinstance(error, exceptions.TimeoutError):
            return StoreDown(f"{server} does not answer")
        return StoreDown(f"{server} is unreachable ({detail.rpartition('. ')[2].rstrip('.')})")


def _client(url: RedisUrl) -> Any:
    # redis-py's defaults differ between its versions and its constructors, so all are set here.
    common: dict[str, Any] = {
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        "decode_responses": True,
        "encoding_errors": "replace",
    }
    options = common | redis_options(url.text)  # type: ignore[no-untyped-call]
    pool: Any
    if url.sentinels:
        del options["host"]
        watchers: Any = Sentinels(url, common)
        return watchers.master_for(url.service, **options)
    pool = redis.ConnectionPool(**options)
    pool.connection_class(**pool.connection_kwargs)  # finds an unknown option without connecting
    return redis.Redis(connection_pool=pool)


@functools.cache
def _script(name: str) -> tuple[str, str]:
    source = ""
    for part in ("prelude", name):
        with open(f"{_LUA}/{part}.lua", encoding="utf-8") as file:
            source += file.read()
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
