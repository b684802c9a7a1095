"""Running an NVML helper, with a deadline on every answer."""

import contextlib
import functools
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

from admit.errors import DriverError, Shortage
from admit.gpu.helper_forker import ForkedHelper, HelperForker, start_helper
from admit.settings import Settings

# Without persistence mode, the first client pays up to this much for each GPU.
_COLD_START_PER_GPU = 5.0
_PULSE_SECONDS = 0.5
_MOST_UNKILLABLE = 2
_FIX = "see whether nvidia-smi works, and tell an admin if not"
_SLOW_START_FIX = (
    "see whether nvidia-smi works, and if it is only slow, ask an admin to turn on persistence "
    "mode, or raise driver_timeout"
)


class HelperFailed(DriverError):
    """The helper hung or crashed, and has been ended."""


class HelperProcess:
    """A process that calls NVML, so that a hang or a crash there can be survived.

    It starts on the first call, and again after `rest`, `close` or a failure. It is a fork if this
    process has been given a forker, and a `resident` one otherwise keeps a forker of its own until
    `close`. It takes one question at a time, so each thread that reads the driver has its own.
    """

    def __init__(self, settings: Settings, *, resident: bool = False) -> None:
        self._settings, self._is_resident = settings, resident
        self._cold_start = 0.0 if settings.simulate else _COLD_START_PER_GPU
        self._own_forker: HelperForker | None = None
        self._process: subprocess.Popen[bytes] | ForkedHelper | None = None
        self._killed: list[subprocess.Popen[bytes] | ForkedHelper] = []
        self._starting = False
        self.pulses: set[Callable[[], None]] = set()
        """Each is called with every answer, and twice a second during a slow one. Waiters keep
        their heartbeats going this way."""
        self.start_seconds = 0.0
        """How long the last start kept a caller waiting."""

    @property
    def running(self) -> bool:
        return self._process is not None

    @property
    def has_forker(self) -> bool:
        return bool(self._own_forker or HelperForker.shared)

    @property
    def pid(self) -> int:
        """0 while it is not running."""
        return process.pid if (process := self._process) else 0

    def start(self) -> None:
        """Begin to start, without waiting, so that the caller can get on with other work."""
        if self._process:
            return
        self._killed = [process for process in self._killed if process.poll() is None]
        if len(self._killed) >= _MOST_UNKILLABLE:
            self.reap(1.0)
        if len(self._killed) >= _MOST_UNKILLABLE:
            raise self._failure("is stuck inside the kernel")
        try:
            self._process = self._new_process()
        except OSError as error:
            Shortage.raise_if(error, "start the helper that reads the GPUs")
            raise DriverError(
                f"can't start the helper that reads the GPUs: {error.strerror}",
                "install admit again",
            ) from None
        self._starting = True
        if not isinstance(self._process, ForkedHelper):
            self._send(self._cold_seconds(), "start")

    def get_ready(self) -> None:
        """Wait until NVML is initialised in a live helper."""
        if self._process and not self._starting and self._process.poll() is not None:
            self.close()  # something killed it between two questions
        self.start()
        if self._starting:
            began = time.monotonic()
            with self._closed_on_error():
                if isinstance(self._process, ForkedHelper):
                    self._await_answer(self._cold_seconds())
                    self._process.learn_pid()
                    self._send(self._cold_seconds(), "start")
                self._receive(self._cold_seconds(), _SLOW_START_FIX)
            self._starting, self.start_seconds = False, time.monotonic() - began

    def call(self, operation: str, *arguments: object, gpus: int = 1) -> Any:
        """Ask one of `helper.OPERATIONS`, or raise DriverError.

        `gpus` is how many cards the question is about. Each adds to the deadline.
        """
        self.get_ready()
        # The driver may put a card's cold start off until the first question about it.
        seconds = gpus * (self._settings.driver_timeout + self._cold_start * bool(_gpu_count()))
        with self._closed_on_error():
            self._send(seconds, operation, *arguments)
            return self._receive(seconds)

    def rest(self) -> None:
        """Kill the helper, without waiting: one stuck in the driver may never end."""
        if process := self._process:
            self._process = None
            _kill(process)
            for pipe in (process.stdin, process.stdout):
                assert pipe
                pipe.close()
            self._killed.append(process)

    def close(self) -> None:
        """Like `rest`, and end its own forker too."""
        self.rest()
        if forker := self._own_forker:
            self._own_forker = None
            forker.end()

    def interrupt(self) -> None:
        """From any thread: kill the helper, so that a question to it fails now."""
        if process := self._process:
            _kill(process)

    def reap(self, seconds: float = 1.0) -> None:
        """Give killed helpers a moment to go, so that they leave no zombie."""
        for process in self._killed:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        self._killed = [process for process in self._killed if process.poll() is None]

    def _new_process(self) -> "subprocess.Popen[bytes] | ForkedHelper":
        for forker in filter(None, (self._own_forker, HelperForker.shared)):
            if helper := forker.fork():
                return helper
        self.close()
        if self._is_resident:
            self._own_forker = HelperForker.start(self._settings)
            if helper := self._own_forker.fork():
                return helper
        return start_helper(self._settings, "main", stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()  # a late answer would be taken for the next question's
            raise

    def _send(self, *question: object) -> None:
        assert self._process
        assert self._process.stdin
        with contextlib.suppress(ConnectionError):  # it has crashed, as `_receive` will find
            os.write(self._process.stdin.fileno(), json.dumps(question).encode() + b"\n")

    def _receive(self, seconds: float, fix: str = _FIX) -> Any:
        assert self._process
        assert self._process.stdout
        line = b""
        while not line.endswith(b"\n"):
            self._await_answer(seconds, fix)
            data = b""
            with contextlib.suppress(ConnectionResetError):  # a fork has left a question unread
                data = os.read(self._process.stdout.fileno(), 1 << 16)
            if not data:
                raise self._failure("crashed the helper that reads it")
            line += data
        self._pulse()
        answer = json.loads(line)
        if "error" in answer:
            raise DriverError(*answer["error"])
        return answer["value"]

    def _await_answer(self, seconds: float, fix: str = _FIX) -> None:
        assert self._process
        assert self._process.stdout
        poller, waited, began = select.poll(), 0.0, time.monotonic()
        poller.register(self._process.stdout, select.POLLIN)
        while not poller.poll(min(_PULSE_SECONDS, seconds) * 1000):
            # Time that this process spent stopped is not the driver's.
            waited += min(time.monotonic() - began, _PULSE_SECONDS)
            if waited >= seconds and not self._only_short_of_cpu(waited, seconds):
                raise self._failure(f"did not answer in {seconds:g} s", fix)
            self._pulse()
            began = time.monotonic()

    def _pulse(self) -> None:
        for pulse in self.pulses:
            pulse()

    def _only_short_of_cpu(self, waited: float, seconds: float) -> bool:
        """Whether the helper is late only because it was waiting for a CPU.

        Hundreds of jobs started at once can keep a healthy helper waiting past its deadline.
        """
        assert self._process
        try:
            with open(f"/proc/{self._process.pid}/schedstat") as file:
                kept_waiting = int(file.read().split()[1]) / 1e9
        except (OSError, ValueError, IndexError):
            return False
        return waited - kept_waiting < seconds and waited < 10 * seconds

    def _failure(self, what: str, fix: str = _FIX) -> HelperFailed:
        return HelperFailed(f"the NVIDIA driver {what}", f"{fix}")

    def _cold_seconds(self) -> float:
        return self._settings.driver_timeout + self._cold_start * _gpu_count()


def _kill(process: "subprocess.Popen[bytes] | ForkedHelper") -> None:
    if isinstance(process, ForkedHelper):
        process.hang_up()
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@functools.cache
def _gpu_count() -> int:
    """How many GPUs the kernel module lists. Unlike asking NVML, this wakes no card."""
    try:
        return len(os.listdir("/proc/driver/nvidia/gpus"))
    except OSError:
        return 0
