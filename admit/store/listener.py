"""Hearing of a change in Redis as it happens, such as a release in another container."""

import contextlib
import threading
from collections.abc import Callable, Iterable

from admit.errors import StoreError
from admit.store.connection import Connection
from admit.util.threads import start_thread


class Listener:
    """Calls `ring`, from a thread of its own, at a message on one of these channels.

    It only saves time. If it fails, its caller still looks once a second.
    """

    def __init__(
        self, connection: Connection, channels: Iterable[str], ring: Callable[[], None]
    ) -> None:
        self._connection = connection
        self._channels = list(channels)
        self._ring = ring
        self._wanted = True
        self._lock = threading.Lock()
        self._thread = start_thread("listener", self._listen)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        with self._lock:  # the bell may be closed as soon as this returns
            self._wanted = False

    def _listen(self) -> None:
        # Closing the connection under this thread, at exit, raises any of these.
        with (
            contextlib.suppress(StoreError, ValueError, AttributeError),
            self._connection.plain_errors(),
            self._connection.client.pubsub() as subscription,
        ):
            subscription.subscribe(*self._channels)
            while self._wanted:
                # The confirmation rings too, for a message that came just before it.
                if subscription.get_message(timeout=1.0):
                    with self._lock:
                        if self._wanted:
                            self._ring()
