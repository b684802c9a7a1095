"""Hearing of releases in other containers, whose bells are in another claim folder."""

import contextlib
import threading
from collections.abc import Callable, Iterable

from admit.errors import StoreError
from admit.store.connection import Connection
from admit.util.threads import start_thread


class ReleaseListener:
    """Calls `ring`, from a thread of its own, when a lease on one of these devices ends.

    It only saves time. If it fails, the waiter still looks once a second.
    """

    def __init__(
        self, connection: Connection, uuids: Iterable[str], ring: Callable[[], None]
    ) -> None:
        self._connection = connection
        self._channels = [connection.keys.device(uuid) for uuid in uuids]
        self._ring = ring
        self._wanted = True
        self._lock = threading.Lock()
        self._thread = start_thread("releases", self._listen)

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
                # The confirmation rings too, for a release that came just before it.
                if subscription.get_message(timeout=1.0):
                    with self._lock:
                        if self._wanted:
                            self._ring()
