"""The program that is the parent of a sweep's trials. `children.TrialParent` starts it.

Only a process's parent gets its exit status. This one is small and has a session of its own, so it
outlives a sweep that is killed, and then carries out each trial's `Will`.

Each trial has a socket. The sweep sends an `Order`, and gets the pid, and later the status with
what was spent. It may send `ENDING`, and at last sends `RECORDED`. If the socket closes without
that, the sweep is dead.
"""

import contextlib
import fcntl
import os
import pickle
import select
import signal
import socket
import subprocess
import time
from typing import NamedTuple, Protocol

from admit.errors import AdmitError, Shortage
from admit.job.command import Command
from admit.util import processes
from admit.util.pickles import receive, send
from admit.util.reaping import spent_by

ENDING, RECORDED = b"e", b"r"
PROCESS_NAME = "gpu-trials"


class Will(Protocol):
    """What to do for a trial whose sweep has been killed. Neither method may raise."""

    def record_success(self, claim: int | None) -> None:
        """Its command has exited with 0. `claim` is the descriptor of its claim's file."""

    def report(self) -> float | None:
        """Tell the sweep's state of all such trials. Returns when to do so again, in seconds."""


class Order(NamedTuple):
    command: Command
    environment: dict[str, str]
    claim: int | None
    """The number that the claim's descriptor is to have, at the least."""
    will: bytes
    """Pickled, so that none of its modules is loaded unless it is needed."""


def status_of(pid: int, options: int) -> int | None:
    """A child's status, if it has ended. The child is left unreaped."""
    if not (end := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | options)):
        return None
    return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status


class _Trial:
    def __init__(self, channel: socket.socket, log: int, claim: int | None = None) -> None:
        self.channel: socket.socket | None = channel
        """None once the sweep is dead."""
        self.status: int | None = None
        self.is_being_ended = self.is_cut_short = False
        """By the sweep; and by a SIGTERM for this process too, as at a shutdown."""
        self.claim: int | None = None
        """Kept open, so that the claim outlasts the command until its success is on disk."""
        try:
            order: Order = receive(channel)
            if claim is not None:
                self.claim = fcntl.fcntl(claim, fcntl.F_DUPFD_CLOEXEC, order.claim or 0)
            self.will, kept = order.will, [] if self.claim is None else [self.claim]
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = order.command.start(
                order.environment, start_new_session=True, pass_fds=kept, **streams
            )
        except BaseException:
            self._close_claim()
            raise
        finally:
            for descriptor in log, *([] if claim is None else [claim]):
                os.close(descriptor)

    def let_go(self) -> None:
        self.process.wait()
        self._close_claim()
        if self.channel:
            self.channel.close()

    def _close_claim(self) -> None:
        if self.claim is not None:
            os.close(self.claim)


class _Parent:
    def __init__(self) -> None:
        self._channel: socket.socket | None = socket.socket(fileno=0)
        self._trials: list[_Trial] = []
        self._will: Will | None = None
        self._report_at = 0.0
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT:
            # A trial inherits an ignored signal, as under `nohup`, and no handler.
            if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    def run(self) -> None:
        while self._channel or self._trials or self._will:
            ready = self._sleep()
            if self._signals in ready:
                self._take_signals(os.read(self._signals, 1 << 16))
            for trial in list(self._trials):
                if trial.channel and trial.channel.fileno() in ready:
                    self._hear(trial, trial.channel)
            if self._channel and self._channel.fileno() in ready:
                self._start_one(self._channel)
            self._see_orphans_out()

    def _sleep(self) -> set[int]:
        poller = select.poll()
        for source in self._signals, self._channel, *(trial.channel for trial in self._trials):
            if source is not None:
                poller.register(source, select.POLLIN)
        seconds = max(self._report_at - time.monotonic(), 0) if self._will else -1
        return {descriptor for descriptor, _ in poller.poll(seconds * 1000)}

    def _take_signals(self, numbers: bytes) -> None:
        for trial in self._trials:
            if trial.status is None:
                # A trial that has ended already may have been quicker to answer the same shutdown.
                trial.is_cut_short |= signal.SIGTERM in numbers
                trial.status = status_of(trial.process.pid, os.WNOHANG)
                if trial.status is not None and trial.channel:
                    status = None if trial.is_cut_short else trial.status
                    with contextlib.suppress(OSError):
                        send(trial.channel, (status, spent_by(trial.process.pid)))

    def _hear(self, trial: _Trial, channel: socket.socket) -> None:
        said = b""
        with contextlib.suppress(OSError):
            said = channel.recv(16)
        trial.is_being_ended |= ENDING in said and trial.status is None
        if RECORDED in said:
            trial.let_go()
            self._trials.remove(trial)
        elif not said:
            channel.close()
            trial.channel = None

    def _start_one(self, main: socket.socket) -> None:
        said, descriptors, _, _ = socket.recv_fds(main, 1, 3)
        if not said:
            self._channel = None
        if len(descriptors) < 2:  # the sweep finds its trial's socket closed
            return
        channel = socket.socket(fileno=descriptors[0])
        try:
            self._trials.append(trial := _Trial(channel, *descriptors[1:]))
        except (AdmitError, OSError, EOFError) as error:
            shortage = Shortage("can't start a trial", "check `ulimit -a`")
            with contextlib.suppress(OSError), channel:
                send(channel, error if isinstance(error, AdmitError) else shortage)
            return
        with contextlib.suppress(OSError):
            send(channel, (trial.process.pid, processes.identity(trial.process.pid)))

    def _see_orphans_out(self) -> None:
        orphans = [trial for trial in self._trials if not trial.channel]
        for trial in orphans:
            if trial.status is not None or not self._will:
                self._will, self._report_at = pickle.loads(trial.will), 0.0
            if self._will and trial.status is not None:
                if trial.status == 0 and not trial.is_being_ended and not trial.is_cut_short:
                    self._will.record_success(trial.claim)
                trial.let_go()
                self._trials.remove(trial)
        if self._will and time.monotonic() >= self._report_at:
            if (seconds := self._will.report()) is None and not self._trials:
                self._will = None
            self._report_at = time.monotonic() + (seconds or 1.0)


def main() -> None:
    processes.rename_this_process(PROCESS_NAME)
    _Parent().run()
