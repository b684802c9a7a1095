"""Running an NVML helper, with a deadline on every answer."""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from admit.errors import DriverError
from admit.settings import Settings

# Without persistence mode, the first client pays up to this much for each GPU.
_COLD_START_PER_GPU = 3.0
_PULSE_SECONDS = 0.5
_MOST_UNKILLABLE = 2


class HelperFailed(DriverError):
    """The helper hung or crashed, and has been ended."""


class HelperProcess:
    """Starts on the first call, and again after `close` or a failure."""

    def __init__(self, settings: Settings, module: str = "admit.gpu.helper") -> None:
        self._settings = settings
        self._module = module
        self._process: subprocess.Popen[bytes] | None = None
        self._killed: list[subprocess.Popen[bytes]] = []
        self._starting = False
        self.pulse: Callable[[], None] = lambda: None
        """Called twice a second during a slow answer."""

    @property
    def running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        """Begin to start, without waiting, so that the caller can get on with other work."""
        if self._process:
            return
        self._killed = [process for process in self._killed if process.poll() is None]
        if len(self._killed) >= _MOST_UNKILLABLE:
            self.reap(1.0)
        if len(self._killed) >= _MOST_UNKILLABLE:
            raise self._failure("is stuck inside the kernel")
        # The script's own folder may hold a `json.py` or the like, so it goes last.
        path = [entry for entry in sys.path[1:] + sys.path[:1] if entry and isinstance(entry, str)]
        code = f"import sys; sys.path[:] = sys.argv[1:]; import {self._module} as m; m.main()"
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-c", code, *path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=self._environment(),
                start_new_session=True,  # out of reach of Ctrl-C and Ctrl-Z
            )
        except OSError as error:
            raise DriverError(
                f"can't start the helper that reads the GPUs: {error.strerror}; check ulimit -a"
            ) from None
        self._starting = True
        self._send(self._cold_seconds(), "start")

    def get_ready(self) -> None:
        """Wait until NVML is initialised in a live helper."""
        if self._process and not self._starting and self._process.poll() is not None:
            self.close()  # something killed it between two questions
        self.start()
        if self._starting:
            with self._closed_on_error():
                self._receive(self._cold_seconds())
            self._starting = False

    def call(self, operation: str, *arguments: object) -> Any:
        self.get_ready()
        with self._closed_on_error():
            self._send(self._settings.driver_timeout, operation, *arguments)
            return self._receive(self._settings.driver_timeout)

    def close(self) -> None:
        """Kill the helper, without waiting: one stuck in the driver may never end."""
        if process := self._process:
            self._process = None
            process.kill()
            for pipe in (process.stdin, process.stdout):
                assert pipe
                pipe.close()
            self._killed.append(process)

    def reap(self, seconds: float = 1.0) -> None:
        """Give killed helpers a moment to go, so that they leave no zombie."""
        for process in self._killed:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        self._killed = [process for process in self._killed if process.returncode is None]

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

    def _receive(self, seconds: float) -> Any:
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
                raise self._failure(f"did not answer in {seconds:g} s")
            self.pulse()
        answer = json.loads(line)
        if "error" in answer:
            raise DriverError(answer["error"])
        return answer["value"]

    def _only_short_of_cpu(self, waited: float, seconds: float) -> bool:
        """Hundreds of jobs started at once can keep a healthy helper off the CPU for that long."""
        assert self._process
        try:
            with open(f"/proc/{self._process.pid}/schedstat") as file:
                kept_waiting = int(file.read().split()[1]) / 1e9
        except (OSError, ValueError, IndexError):
            return False
        return waited - kept_waiting < seconds and waited < 10 * seconds

    def _failure(self, what: str) -> HelperFailed:
        return HelperFailed(
            f"the NVIDIA driver {what}; see whether nvidia-smi works, and tell an admin if not"
        )

    def _cold_seconds(self) -> float:
        try:
            gpus = len(os.listdir("/proc/driver/nvidia/gpus"))
        except OSError:
            gpus = 0
        return self._settings.driver_timeout + _COLD_START_PER_GPU * gpus

    def _environment(self) -> dict[str, str]:
        environment = dict(os.environ)
        environment.pop("NVML_MPS_DEVICE_ENUMERATION", None)  # most calls fail in that view
        environment.pop("ADMIT_HELPER_SIMULATES", None)
        if self._settings.simulate:
            from admit.gpu.simulator.machine import address_of

            environment["ADMIT_HELPER_SIMULATES"] = address_of(self._settings)
        return environment
