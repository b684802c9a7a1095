"""The helper process: it answers one JSON line with another, from NVML."""

import functools
import json
import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from admit.errors import AdmitError
from admit.gpu import nvml

if TYPE_CHECKING:
    from admit.gpu.monitor import Monitor


@functools.cache
def _monitor() -> "Monitor":
    from admit.gpu.monitor import Monitor  # only the exporter needs it, and a job starts sooner

    return Monitor()


OPERATIONS: dict[str, Callable[..., Any]] = {
    "start": nvml.start,
    "count": nvml.gpu_count,
    "gpu": nvml.read_gpu,
    "links": nvml.read_links,
    "utilization": nvml.read_utilization,
    "driver_version": lambda: nvml.ask_gently("nvmlSystemGetDriverVersion"),
    "inspect": lambda index, since: _monitor().inspect(index, since),
    "xids": lambda: _monitor().xids(),
}


def serve(operations: Mapping[str, Callable[..., Any]]) -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # the driver prints warnings of its own
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    for line in sys.stdin.buffer:
        seconds, operation, *arguments = json.loads(line)
        signal.alarm(int(seconds) + 5)  # ends a hung helper whose parent has died
        try:
            answer = {"value": operations[operation](*arguments)}
        except AdmitError as error:
            answer = {"error": str(error)}
        signal.alarm(0)
        with open(answers, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(answer).encode() + b"\n")


def main() -> None:
    serve(OPERATIONS)
