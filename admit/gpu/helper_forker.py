"""Getting NVML helpers by a fork, which takes a tenth of the CPU that starting Python does.

Their forker (see `util/forking.py`) never opens the driver, so no hung card can hold it up. It
needs no file to go on: a job may outlast the environment that admit was installed in.
"""

import contextlib
import os
import socket
import subprocess
import time
from typing import Any

from admit.settings import Settings
from admit.util import forking, processes
from admit.util.programs import NVML_HELPER, python_command
from admit.util.spawning import spawn

_LOOK_AGAIN_SECONDS = 0.002


def start_helper(settings: Settings, function: str, **files: Any) -> "subprocess.Popen[bytes]":
    """Start Python on one of the functions of `helper.py`, or raise OSError."""
    environment = dict(os.environ)
    environment.pop("NVML_MPS_DEVICE_ENUMERATION", None)  # most calls fail in that view
    environment.pop("ADMIT_HELPER_SIMULATES", None)
    if settings.simulate:
        from admit.gpu.simulator.machine import address_of

        environment["ADMIT_HELPER_SIMULATES"] = address_of(settings)
    return spawn(
        python_command(NVML_HELPER, function=function),
        **files,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        env=environment,
        start_new_session=True,  # out of reach of Ctrl-C and Ctrl-Z
    )


class HelperForker:
    """A hold on a forker, which ends when the last hold does. Any thread may `fork`."""

    shared: "HelperForker | None" = None
    """One that this process has been given, and from which all its helpers come."""

    def __init__(self, requests: socket.socket, pid: int) -> None:
        self.requests, self.pid = requests, pid
        self._process: subprocess.Popen[bytes] | None = None

    @staticmethod
    def start(settings: Settings) -> "HelperForker":
        """It raises OSError on failure."""
        ours, theirs = forking.new_sockets()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            process = start_helper(
                settings, "fork_helpers", stdin=theirs, stdout=subprocess.DEVNULL
            )
            on_failure.pop_all()
        forker = HelperForker(ours, process.pid)
        forker._process = process
        return forker

    @property
    def has_ended(self) -> bool:
        """Only for the process that started it."""
        return not self._process or self._process.poll() is not None

    def fork(self) -> "ForkedHelper | None":
        """None if the forker has been killed."""
        with contextlib.suppress(OSError):
            return ForkedHelper(forking.ask_for_fork(self.requests), self.pid)
        return None

    def end(self) -> None:
        """Only for the process that started it. A user's forks may have copies of the socket."""
        self.requests.close()
        if process := self._process:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1.0)


class ForkedHelper:
    """A helper that is its forker's child, with what `HelperProcess` uses of a `Popen`.

    Ask it nothing before `learn_pid`. Until then `pid` is the forker's, and it counts as ended.
    """

    def __init__(self, channel: socket.socket, forkers_pid: int) -> None:
        self.stdin = self.stdout = channel
        self.pid = forkers_pid
        self._identity: str | None = None

    def learn_pid(self) -> None:
        """If the fork has failed, the channel is at its end, as after any helper's crash."""
        with contextlib.suppress(EOFError, OSError):
            self.pid = forking.pid_of_fork(self.stdout)
            self._identity = processes.identity(self.pid)

    def hang_up(self) -> None:
        """From any thread: end the wait for its answer, even if it has not been forked yet."""
        with contextlib.suppress(OSError):
            self.stdout.shutdown(socket.SHUT_RDWR)

    def poll(self) -> int | None:
        return None if processes.is_alive(self._identity) else 0

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.poll() is None and time.monotonic() < deadline:
            time.sleep(_LOOK_AGAIN_SECONDS)
