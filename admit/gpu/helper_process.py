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
from admit.settings import Settings
from admit.util.programs import NVML_HELPER, python_command
from admit.util.spawning import spawn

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
    """A child process that calls NVML, so that a hang or a crash there can be survived.

    It starts on the first call, and again after `close` or a failure. A `resident` one can `rest`:
    it lets go of the driver, and stays loaded for the next call. It takes one question at a time,
    so each thread that reads the driver has its own.
    """

    def __init__(self, settings: Settings, *, resident: bool = False) -> None:
        self._settings = settings
        self._cold_start = 0.0 if settings.simulate else _COLD_START_PER_GPU
        self._entry = "main_resident" if resident else "main"
        self._process: subprocess.Popen[bytes] | None = None
        self._killed: list[subprocess.Popen[bytes]] = []
        self._starting = self._resting = False
        self.pulses: set[Callable[[], None]] = set()
        """Each is called with every answer, and twice a second during a slow one. Waiters keep
        their heartbeats going this way."""
        self.start_seconds = 0.0
        """How long the last start kept a caller waiting."""

    @property
    def running(self) -> bool:
        return self._process is not None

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
            self._process = spawn(
                python_command(NVML_HELPER, function=self._entry),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=self._environment(),
                start_new_session=True,  # out of reach of Ctrl-C and Ctrl-Z
            )
        except OSError as error:
            Shortage.raise_if(error, "start the helper that reads the GPUs")
            raise DriverError(
                f"can't start the helper that reads the GPUs: {error.strerror}",
                "install admit again",
            ) from None
        self._begin()

    def get_ready(self) -> None:
        """Wait until NVML is initialised in a live helper."""
        if self._process and not self._starting and self._process.poll() is not None:
            self.close()  # something killed it between two questions
        self.start()
        if self._resting:
            self._begin()
        if self._starting:
            began = time.monotonic()
            with self._closed_on_error():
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
        if self._process and not self._resting:
            with contextlib.suppress(DriverError):  # then it has been closed
                self.call("rest")
                self._resting = True

    def close(self) -> None:
        """Kill the helper, without waiting: one stuck in the driver may never end."""
        if process := self._process:
            self._process = None
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # a resident one has a child
            for pipe in (process.stdin, process.stdout):
                assert pipe
                pipe.close()
            self._killed.append(process)

    def interrupt(self) -> None:
        """From any thread: kill the helper, so that a question to it fails now."""
        if (process := self._process) and process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def reap(self, seconds: float = 1.0) -> None:
        """Give killed helpers a moment to go, so that they leave no zombie."""
        for process in self._killed:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        self._killed = [process for process in self._killed if process.returncode is None]

    def _begin(self) -> None:
        self._starting, self._resting = True, False
        self._send(self._cold_seconds(), "start")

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
        with contextlib.suppress(BrokenPipeError):  # it has crashed, as `_receive` will find
            self._process.stdin.write(json.dumps(question).encode() + b"\n")

    def _receive(self, seconds: float, fix: str = _FIX) -> Any:
        assert self._process
        assert self._process.stdout
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        line, waited = b"", 0.0
        while not line.endswith(b"\n"):
            began = time.monotonic()
            if poller.poll(min(_PULSE_SECONDS, seconds) * 1000):
                if not (data := os.read(self._process.stdout.fileno(), 1 << 16)):
                    raise self._failure("crashed the helper that reads it")
                line += data
                continue
            # Time that this process spent stopped is not the driver's.
            waited += min(time.monotonic() - began, _PULSE_SECONDS)
            if waited >= seconds and not self._only_short_of_cpu(waited, seconds):
                raise self._failure(f"did not answer in {seconds:g} s", fix)
            self._pulse()
        self._pulse()
        answer = json.loads(line)
        if "error" in answer:
            raise DriverError(*answer["error"])
        return answer["value"]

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

    def _environment(self) -> dict[str, str]:
        environment = dict(os.environ)
        environment.pop("NVML_MPS_DEVICE_ENUMERATION", None)  # most calls fail in that view
        environment.pop("ADMIT_HELPER_SIMULATES", None)
        if self._settings.simulate:
            from admit.gpu.simulator.machine import address_of

            environment["ADMIT_HELPER_SIMULATES"] = address_of(self._settings)
        return environment


@functools.cache
def _gpu_count() -> int:
    """How many GPUs the kernel module lists. Unlike asking NVML, this wakes no card."""
    try:
        return len(os.listdir("/proc/driver/nvidia/gpus"))
    except OSError:
        return 0
