"""The helper process: it answers one JSON line with another, from NVML."""

import contextlib
import functools
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from admit.errors import AdmitError
from admit.gpu import nvml

if TYPE_CHECKING:
    from admit.gpu.monitor import Monitor


@functools.cache
def _monitor() -> "Monitor":
    from admit.gpu.monitor import Monitor  # only the exporter needs it, and a job starts sooner

    return Monitor()


def _read_load(*question: Any) -> object:
    from admit.gpu.load import read_load  # a job starts sooner without

    return read_load(*question)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "start": nvml.start,
    "count": nvml.gpu_count,
    "identify": nvml.identify,
    "needs_recovery": nvml.needs_recovery,
    "gpu": nvml.read_gpu,
    "links": nvml.read_links,
    "work": nvml.read_work,
    "load": _read_load,
    "persistence": nvml.read_persistence,
    "is_wsl": lambda: nvml.system.is_wsl(),
    "rest": lambda: None,
    "driver_version": lambda: nvml.ask_gently("nvmlSystemGetDriverVersion"),
    "inspect": lambda index, since: _monitor().inspect(index, since),
    "xids": lambda: _monitor().xids(),
}


def serve(answers: int) -> bool:
    """Answer questions until the last. True if that was `rest`, so that more may follow."""
    for line in sys.stdin.buffer:
        seconds, operation, *arguments = json.loads(line)
        signal.alarm(int(seconds) + 5)  # ends a hung helper whose parent has died
        try:
            answer = {"value": OPERATIONS[operation](*arguments)}
        except AdmitError as error:
            answer = {"error": [error.cause, error.fix]}
        signal.alarm(0)
        with open(answers, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(answer).encode() + b"\n")
        if operation == "rest":
            return True
    return False


def main() -> None:
    serve(_prepare())


def main_resident() -> None:
    """Answer from a forked child, and from a new one after each `rest`.

    A resting helper has no hold on the driver, and needs no file to go on: a job may outlast the
    environment that admit was installed in.
    """
    import admit.gpu.load  # noqa: F401 (once, and not in each child)

    answers = _prepare()
    with contextlib.suppress(AdmitError):  # the child meets it again, and says so
        nvml.load()
    while child := os.fork():
        if os.waitpid(child, 0)[1]:
            return
    os._exit(0 if serve(answers) else 1)


def _prepare() -> int:
    """Keep the driver's own prints off the answers' pipe, and return that pipe's descriptor."""
    answers = os.dup(1)
    os.dup2(2, 1)  # the driver prints warnings of its own
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    return answers
