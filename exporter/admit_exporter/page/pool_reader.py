"""Reading the pool's status in a process of its own, which lives only while there are viewers.

A large pool takes over a second and 60 MB to read. In the exporter's own process that would slow
scrapes, and Python would never give the memory back.

For each line on its stdin the process writes one line: the status as JSON, or nothing if Redis
can't be read.
"""

import contextlib
import gc
import json
import signal
import subprocess
import sys

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.settings import load_settings
from admit.sweep.summaries import with_sweeps
from admit.util.programs import python_command
from admit.views.fleet import fleet_status


class PoolReader:
    """The exporter's side. It is for one thread at a time."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def read(self) -> bytes | None:
        """The status as JSON, or None if Redis can't be read."""
        if not self._process or self._process.poll() is not None:
            self.stop()
            command = python_command(__name__)
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process = self._process
        assert process.stdin
        assert process.stdout
        process.stdin.write(b"\n")
        process.stdin.flush()
        line: bytes = process.stdout.readline()
        if not line.endswith(b"\n"):
            raise AdmitError(f"the process that reads the pool ended with {process.wait()}")
        return line if line != b"\n" else None

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


def main() -> None:
    """The process's side. It ends with its stdin, and so with the exporter."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # for an exporter that ends during a reading
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPIPE, signal.SIGTERM])
    gc.set_threshold(100_000)  # a large pool is a million objects, and none is garbage
    machine = None
    for _ in sys.stdin:
        text = ""
        with contextlib.suppress(AdmitError):  # the exporter's `redis` source logs why
            machine = machine or Machine(load_settings())
            text = json.dumps(with_sweeps(fleet_status(machine), machine), default=vars)
        print(text, flush=True)
