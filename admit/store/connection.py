"""The connection to Redis, and the difference between "down" and "says no"."""

import contextlib
import functools
import hashlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url as redis_options
from redis.retry import Retry

from admit.errors import ConfigError, PasswordRefused, StoreDown, StoreError
from admit.store.keys import Keys
from admit.store.sentinel import Sentinels
from admit.store.sockets import PrimaryConnection, TcpConnection, TlsConnection
from admit.store.url import RedisUrl, parse_url

TIMEOUT = 2.0
OLDEST_REDIS = (6, 2)
# After a timeout, calls fail at once for this long, so that each doesn't wait for its own.
_REST_SECONDS = 3.0
_LUA = Path(__file__).with_name("lua")

Argument = str | int | float

# By what a server says when no amount of waiting would make it usable: the cause, and the fix.
_WRONG_SERVERS = {
    r"^moved |^ask |clusterdown|crossslot|cluster mode|non local key|hash slot": (
        "is a Redis Cluster, which admit can't use",
        "give redis_url a single server",
    ),
    r"unknown command .(eval|select|time|h[a-z]+)": (
        "runs no scripts, as on a Sentinel's port",
        "for Sentinels, write redis+sentinel://",
    ),
    r"unknown redis command called from|invalid stream id": (
        "is too old",
        "use Redis 6.2 or later, or Valkey",
    ),
}


class Connection:
    """A pool's Redis. Safe to share between threads.

    It raises StoreDown for what may pass and StoreError for what won't, and never shows a password.
    After a refusal it asks `current_url`, so that a changed password reaches a running process.
    """

    def __init__(
        self, url: str, namespace: str, current_url: Callable[[], str | None] = lambda: None
    ) -> None:
        self.keys = Keys(namespace)
        self._current_url = current_url
        self._resting: tuple[float, str] = (0.0, "")
        self._use(parse_url(url))
        _sources()  # now, since a job may outlast admit's own files

    @property
    def address(self) -> str:
        return self._url.address

    @property
    def database(self) -> str:
        return self._url.database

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

    def _use(self, url: RedisUrl) -> None:
        try:
            self.client = _client(url)
        except (ValueError, TypeError, exceptions.RedisError):
            raise ConfigError("redis_url has a bad option after its '?'", "remove it") from None
        self._url = url

    def _attempt(self, send: Callable[[], Any]) -> Any:
        """Send a command. If Redis refuses it and the configured URL has changed, try that one."""
        until, complaint = self._resting
        if time.monotonic() < until:
            raise StoreDown(complaint)
        tried = self._url
        try:
            return self._send_twice(send)
        except StoreDown:
            raise
        except StoreError:
            with contextlib.suppress(ConfigError):  # the file may be half written
                if (text := self._current_url()) and (url := parse_url(text)) != self._url:
                    self._use(url)
            if self._url == tried:
                raise
        return self._send_twice(send)

    def _send_twice(self, send: Callable[[], Any]) -> Any:
        with self.plain_errors():
            try:
                return self._send_to_primary(send)
            except (exceptions.ConnectionError, exceptions.ReadOnlyError):
                return self._send_to_primary(send)  # a dropped reply, a restart or a failover

    def _send_to_primary(self, send: Callable[[], Any]) -> Any:
        """Send a command, and disconnect if the server turns out to be a replica.

        After a failover, connecting again to the same address may lead to the new primary.
        """
        try:
            return send()
        except exceptions.ResponseError as error:
            # Redis 6.2 wraps a script's READONLY in a general error.
            if not isinstance(error, exceptions.ReadOnlyError) and "READONLY" not in str(error):
                raise
            self.close()
            raise exceptions.ReadOnlyError("it is a read-only replica") from None

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Turn redis-py's errors within the block into admit's."""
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
        words, server = str(error).lower(), f"Redis at {self.address}"
        if isinstance(error, exceptions.AuthenticationError) or any(
            sign in words for sign in ("wrongpass", "noauth", "unauthenticated", "any password")
        ):
            return PasswordRefused(
                f"{server} refused the user or password", "correct them in redis_url"
            )
        if isinstance(error, exceptions.NoPermissionError) or any(
            sign in words for sign in ("executing the script", "acl failure", "no permissions")
        ):
            return StoreError(
                f"{server} denies this user a command or key", "see docs/lab/redis.md"
            )
        for signs, (cause, fix) in _WRONG_SERVERS.items():
            # redis-py moves an error's first word into the name of its class.
            kind = type(error).__name__.removesuffix("Error").lower()
            if re.search(signs, words) or re.search(signs, f"{kind} "):
                return StoreError(f"{server} {cause}", fix)
        if "hostname mismatch" in words or "address mismatch" in words:
            return StoreError(
                f"{server} has a certificate for another name", "use that in redis_url"
            )
        if "certificate" in words or "wrong_version_number" in words:
            return StoreError(
                f"TLS to {server} failed ({detail[:200]})",
                "check that it speaks TLS, and add "
                "?ssl_ca_certs=FILE to redis_url for a private CA",
            )
        if "db index" in words or isinstance(error, exceptions.InvalidResponse | UnicodeError):
            return StoreError(f"{server} can't be used ({detail[:200]})", "correct redis_url")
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
        "max_connections": 2**31,  # while Redis pauses, each of a sweep's trials has one in use
    }
    options = common | redis_options(url.text)  # type: ignore[no-untyped-call]
    pool: Any
    if url.sentinels:
        del options["host"]
        watchers: Any = Sentinels(url, common)
        return watchers.master_for(url.service, connection_class=PrimaryConnection, **options)
    if options.setdefault("connection_class", TcpConnection) is redis.SSLConnection:
        options["connection_class"] = TlsConnection
        # Before version 6, redis-py takes a certificate for any name.
        verified = options.get("ssl_cert_reqs") != "none"
        options.setdefault("ssl_check_hostname", verified)
    pool = redis.ConnectionPool(**options)
    pool.connection_class(**pool.connection_kwargs)  # finds an unknown option without connecting
    return redis.Redis(connection_pool=pool)


@functools.cache
def _sources() -> dict[str, str]:
    """Each script by name, with the prelude before it."""

    def scripts_in(folder: Path) -> list[Path]:
        # Not `glob`, which finds nothing in a folder that is away, and that would be remembered.
        return sorted(path for path in folder.iterdir() if path.suffix == ".lua")

    prelude = "".join(path.read_text("utf-8") for path in scripts_in(_LUA / "prelude"))
    return {path.stem: prelude + path.read_text("utf-8") for path in scripts_in(_LUA)}


@functools.cache
def _script(name: str) -> tuple[str, str]:
    source = _sources()[name]
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
