"""A trial's command as a process: this one's own child, or the child of a `TrialParent`."""

import contextlib
import pickle
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import BinaryIO, Protocol

from admit import release
from admit.dispatch import parent
from admit.errors import AdmitError, Shortage
from admit.job.command import Command
from admit.util import pickles, processes
from admit.util.programs import TRIAL_PARENT, python_command
from admit.util.reaping import Spent, spent_by
from admit.util.spawning import detach


class Child(Protocol):
    """It has a session of its own. Its pid names that, and is not reused before `let_go`."""

    pid: int

    def wait(self) -> tuple[int | None, Spent | None]:
        """Its status, and what it spent.

        The status is negative for a signal, and None if it is lost or means nothing.
        """

    def note_ending(self) -> None:
        """From any thread: admit is about to end it, so no exit status means success."""

    def let_go(self) -> None:
        """Call this once its result has been recorded."""


Spawn = Callable[[Command, Mapping[str, str], int | None], Child]
"""Starts a command with this environment and its claim's descriptor. Raises as `Command.start`."""


class OwnChild:
    def __init__(
        self,
        descriptors: Sequence[int],
        command: Command,
        environment: Mapping[str, str],
        claim: int | None,
    ) -> None:
        kept = [*descriptors, *([] if claim is None else [claim])]
        options = {"stdin": subprocess.DEVNULL, "pass_fds": kept, "start_new_session": True}
        self._process = command.start(environment, **options)
        self.pid = self._process.pid

    def wait(self) -> tuple[int | None, Spent | None]:
        return parent.status_of(self.pid, 0), spent_by(self.pid)

    def note_ending(self) -> None:
        """Nobody else would take its exit status."""

    def let_go(self) -> None:
        self._process.wait()


class TrialParent:
    """A process that starts a sweep's trials, and so sees them end even if the sweep is killed.

    `parent.py` is its program. This object is for one thread at a time.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Have it running. Do this early, so that it is ready for the first trial."""
        if self._process and self._process.poll() is None:
            return
        self.close()
        try:
            self._channel, theirs = socket.socketpair()
            with theirs:
                words, kept = python_command(TRIAL_PARENT), release.lock_descriptors()
                self._process = detach(words, stdin=theirs, cwd=None, pass_fds=kept)
        except OSError as error:
            raise Shortage(f"can't start a trial: {error.strerror}", "check `ulimit -a`") from None

    def close(self, seconds: float = 0.0) -> None:
        """It exits once it has no trial left. Wait so long for that."""
        if self._process:
            self._channel.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
            self._process = None

    def spawn(
        self,
        log: BinaryIO,
        will: parent.Will,
        command: Command,
        environment: Mapping[str, str],
        claim: int | None,
    ) -> Child:
        self.start()
        order = parent.Order(command, dict(environment), claim, pickle.dumps(will))
        with contextlib.ExitStack() as on_failure:
            try:
                ours, theirs = socket.socketpair()
                on_failure.enter_context(ours)
                with theirs:
                    descriptors = theirs.fileno(), log.fileno(), *([] if claim is None else [claim])
                    socket.send_fds(self._channel, [b"!"], descriptors, socket.MSG_NOSIGNAL)
                pickles.send(ours, order)
                reply = pickles.receive(ours)
            except (OSError, EOFError):
                raise Shortage("can't start a trial", "check `ulimit -a`") from None
            if isinstance(reply, AdmitError):
                raise reply
            on_failure.pop_all()
        return _ParentsChild(ours, *reply)


class _ParentsChild:
    def __init__(self, channel: socket.socket, pid: int, identity: str | None) -> None:
        self._channel, self.pid, self._identity = channel, pid, identity

    def wait(self) -> tuple[int | None, Spent | None]:
        with contextlib.suppress(OSError, EOFError):
            status, spent = pickles.receive(self._channel)
            return status, spent
        while processes.is_alive(self._identity):  # its parent has been killed
            time.sleep(0.2)
        return None, None

    def note_ending(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.send(parent.ENDING, socket.MSG_NOSIGNAL)

    def let_go(self) -> None:
        with contextlib.suppress(OSError), self._channel:
            self._channel.send(parent.RECORDED, socket.MSG_NOSIGNAL)
