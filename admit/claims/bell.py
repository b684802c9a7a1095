"""Waking a process through a named pipe. A ring says only "look again".

Unlike inotify, pipes have no per-user limit and wake no herd. Unlike abstract sockets, they reach
into containers that share the folder.
"""

import contextlib
import os
import select
import stat

from admit.claims.claim_file import remove

# Open for reading too, a pipe neither waits for its other end nor raises SIGPIPE.
_BOTH_ENDS = os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY


class Bell:
    """One claim's named pipe, on which its waiter or holder sleeps.

    One thread waits on it. Any thread or process may ring it. The pipe is made anew, unless
    another process has handed its `descriptor` over.
    """

    def __init__(self, folder: str, claim_id: str, descriptor: int | None = None) -> None:
        self._path = f"{folder}/{claim_id}.bell"
        self._front_path = f"{folder}/{claim_id}.front"
        self.at_front = False
        if descriptor is None:
            remove(self._path)
            os.mkfifo(self._path, 0o600)
            descriptor = os.open(self._path, _BOTH_ENDS)
            os.fchmod(descriptor, 0o666)
        self._descriptor = descriptor
        self._poller = select.poll()
        self._poller.register(self._descriptor, select.POLLIN)

    def wait(self, seconds: float) -> bool:
        """Whether it rang within that time, or had rung already."""
        if not self._poller.poll(max(seconds, 0) * 1000):
            return False
        with contextlib.suppress(BlockingIOError):
            os.read(self._descriptor, 1 << 16)
        return True

    def fileno(self) -> int:
        """A descriptor that is readable from a ring until the next `wait`."""
        return self._descriptor

    def ring(self) -> None:
        with contextlib.suppress(OSError):
            os.write(self._descriptor, b"!")

    def set_front(self, at_front: bool) -> None:
        """Give the pipe a second name, `ID.front`, or take that away. Each release rings those."""
        if at_front and not self.at_front:
            with contextlib.suppress(OSError):  # unmarked, it still looks once a second
                os.link(self._path, self._front_path)
        elif self.at_front and not at_front:
            remove(self._front_path)
        self.at_front = at_front

    @property
    def deleted(self) -> bool:
        return not os.path.lexists(self._path)

    def remove(self) -> None:
        self.set_front(False)
        remove(self._path)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


def ring(path: str) -> None:
    """Ring another process's bell, if there is one at `path`."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, _BOTH_ENDS)
        try:
            if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                os.write(descriptor, b"!")
        finally:
            os.close(descriptor)


def has_listener(path: str) -> bool:
    """Whether any process has the pipe at `path` open, as its owner does while it lives."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY))
    except OSError:
        return False
    return True
