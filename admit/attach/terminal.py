"""The user's terminal, which a job on another host borrows, and its counterpart there."""

import contextlib
import fcntl
import os
import select
import struct
import termios
import threading
import time
import tty
from collections.abc import Iterator, Sequence
from typing import Any

from admit.attach.wire import CHUNK_BYTES, write_all

_SIZE = struct.Struct("4H")
_FLAGS = 6
"""How many of `tcgetattr`'s items come before the control characters."""
_OUTPUT_FLAGS = 1
_TIOCSIG = 0x40045436


class UsersTerminal:
    """Until it is taken it is left as it is, so that Ctrl-C and Ctrl-Z are real signals.

    The main thread takes it and gives it back. One other thread reads it, and one writes.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._modes: list[Any] = termios.tcgetattr(descriptor)
        self._is_taken = threading.Event()
        self._adds_returns = _adds_returns(self._modes)
        self.has_been_interrupted = False
        """Whether Ctrl-C was typed while it was taken, so that only the job has had it."""

    @staticmethod
    def find() -> "UsersTerminal | None":
        with contextlib.suppress(OSError, termios.error):
            return UsersTerminal(os.open("/dev/tty", os.O_RDWR))
        standard = next(filter(os.isatty, range(3)), None)
        return None if standard is None else UsersTerminal(standard)

    @property
    def modes(self) -> tuple[int, ...]:
        characters = (c if isinstance(c, int) else ord(c) for c in self._modes[_FLAGS])
        return *self._modes[:_FLAGS], *characters

    @property
    def size(self) -> tuple[int, ...]:
        with contextlib.suppress(OSError):
            return _SIZE.unpack(fcntl.ioctl(self._descriptor, termios.TIOCGWINSZ, bytes(8)))
        return 0, 0, 0, 0

    @property
    def is_ours(self) -> bool:
        """False while this process is in the background."""
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(self._descriptor) == os.getpgrp()
        return True

    def take(self) -> None:
        """Have each key go to the job as it is typed."""
        if self._is_taken.is_set():
            return
        with contextlib.suppress(termios.error):  # it has hung up
            self._modes = termios.tcgetattr(self._descriptor)
            tty.setraw(self._descriptor, termios.TCSANOW)
            if os.isatty(1):
                self._adds_returns = False
            else:  # the rest of a pipeline writes to it too
                raw = termios.tcgetattr(self._descriptor)
                raw[_OUTPUT_FLAGS] = self._modes[_OUTPUT_FLAGS]
                termios.tcsetattr(self._descriptor, termios.TCSANOW, raw)
        self._is_taken.set()

    def give_back(self) -> bool:
        """Returns whether it had been taken."""
        if was_taken := self._is_taken.is_set():
            self._is_taken.clear()
            self._adds_returns = _adds_returns(self._modes)
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._modes)
        return was_taken

    def keys(self) -> Iterator[bytes]:
        """What is typed while it is taken."""
        while self._is_taken.wait():
            select.select([self._descriptor], [], [])
            if not self._is_taken.is_set() or not self.is_ours:
                time.sleep(0.05)
            elif typed := os.read(self._descriptor, CHUNK_BYTES):
                self.has_been_interrupted |= self._modes[_FLAGS][termios.VINTR] in typed
                yield typed
            else:
                return

    def write(self, data: bytes) -> None:
        write_all(self._descriptor, data.replace(b"\r\n", b"\n") if self._adds_returns else data)


class JobsTerminal:
    """A pseudo-terminal, which becomes this process's. That must lead a session that has none."""

    def __init__(self, modes: Sequence[int]) -> None:
        self.outside, self.inside = os.openpty()
        fcntl.ioctl(self.inside, termios.TIOCSCTTY, 0)
        own: list[Any] = termios.tcgetattr(self.inside)
        own[:_FLAGS], characters = modes[:_FLAGS], modes[_FLAGS:]
        own[_FLAGS][: len(characters)] = characters
        with contextlib.suppress(termios.error):  # the defaults will do
            termios.tcsetattr(self.inside, termios.TCSANOW, own)
        self._lent_to: int | None = None
        """The job's group that had it when it was taken back: a shell has several."""

    def resize(self, size: Sequence[int]) -> None:
        fcntl.ioctl(self.outside, termios.TIOCSWINSZ, _SIZE.pack(*size))

    def lend(self, group: int) -> None:
        """Bring the job to the foreground. Before that, it is stopped if it uses the terminal."""
        if os.tcgetpgrp(self.inside) == os.getpgrp():
            for candidate in filter(None, (self._lent_to, group)):
                with contextlib.suppress(OSError):
                    return os.tcsetpgrp(self.inside, candidate)
        return None

    def take_back(self) -> None:
        with contextlib.suppress(OSError):
            if (group := os.tcgetpgrp(self.inside)) != os.getpgrp():
                self._lent_to = group
                os.tcsetpgrp(self.inside, os.getpgrp())

    def signal(self, group: int, number: int) -> None:
        """Send a signal as a key would, so that the job's supervisor does not repeat it."""
        is_lent = os.tcgetpgrp(self.inside) != os.getpgrp()
        self.lend(group)
        try:
            fcntl.ioctl(self.outside, _TIOCSIG, number)
        except OSError:  # it is not one that a key sends
            os.killpg(group, number)
        finally:
            if not is_lent:
                self.take_back()


def _adds_returns(modes: Sequence[Any]) -> bool:
    return bool(modes[_OUTPUT_FLAGS] & termios.OPOST and modes[_OUTPUT_FLAGS] & termios.ONLCR)
