"""One source of readings, on a thread of its own so that its hang holds up no other."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from admit.errors import AdmitError
from admit.util.threads import start_thread

_log = logging.getLogger(__name__)
_Reading = TypeVar("_Reading")


class Health(NamedTuple):
    up: bool
    duration: float | None
    last_success: float | None


class Source(Generic[_Reading]):
    """Takes one kind of reading on a thread of its own, and keeps the latest.

    Its methods are safe from any thread. `meanwhile` is a chore for the source's thread, done
    whenever that has had nothing to do for `rest` seconds.
    """

    def __init__(
        self,
        name: str,
        read: Callable[[], _Reading],
        fresh_for: float,
        meanwhile: Callable[[], None] | None = None,
        rest: float | None = None,
    ) -> None:
        self.name = name
        self._read, self._fresh_for = read, fresh_for
        self._meanwhile, self._rest = meanwhile, rest
        self.last: _Reading | None = None
        """The last good reading, however old."""
        self.fresh_until = 0.0
        """On the monotonic clock."""
        self._duration: float | None = None
        self._last_success: float | None = None
        self._complaint: str | None = None
        self._tasks: dict[str, Callable[[], None]] = {}
        """By name, in order. The first is running."""
        self._changed = threading.Condition()
        start_thread(name, self._work)

    @property
    def fresh(self) -> _Reading | None:
        return self.last if time.monotonic() < self.fresh_until else None

    @property
    def health(self) -> Health:
        return Health(self.fresh is not None, self._duration, self._last_success)

    def refresh(self) -> None:
        self.begin("read", self._take_reading)

    def begin(self, name: str, task: Callable[[], None]) -> None:
        """Queue a task for this source's thread, unless the last of that name is unfinished."""
        with self._changed:
            self._tasks.setdefault(name, task)
            self._changed.notify_all()

    def wait(self, deadline: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._tasks, deadline - time.monotonic())

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._tasks, self._rest)
                name, task = next(iter(self._tasks.items()), ("", self._meanwhile))
            try:
                if task:
                    task()
            except Exception as error:
                self._fail(error)
            with self._changed:
                self._tasks.pop(name, None)
                self._changed.notify_all()

    def _take_reading(self) -> None:
        began = time.monotonic()
        try:
            self.last = self._read()
        finally:
            self._duration = time.monotonic() - began
        # From the start, so that a reading that hung halfway is not taken for a new one.
        self.fresh_until, self._last_success = began + self._fresh_for, time.time()
        if self._complaint:
            self._complaint = None
            _log.info("%s is back", self.name)

    def _fail(self, error: Exception) -> None:
        self.fresh_until = 0.0
        if self._complaint != (complaint := str(error) or type(error).__name__):
            self._complaint = complaint
            a_bug = not isinstance(error, AdmitError | OSError)
            _log.error("%s is down: %s", self.name, complaint, exc_info=a_bug)
