"""The helper process: it answers one JSON line with another, from NVML."""

import contextlib
import functools
import json
import os
import signal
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
    "driver_version": lambda: nvml.ask_gently("nvmlSystemGetDriverVersion"),
    "inspect": lambda index, since: _monitor().inspect(index, since),
    "xids": lambda: _monitor().xids(),
}


def serve(questions: int, answers: int) -> None:
    for line in open(questions, "rb"):  # noqa: SIM115 (the process ends with it)
        seconds, operation, *arguments = json.loads(line)
        signal.alarm(int(seconds) + 5)  # ends a hung helper whose parent has died
        try:
            answer = {"value": OPERATIONS[operation](*arguments)}
        except AdmitError as error:
            answer = {"error": [error.cause, error.fix]}
        signal.alarm(0)
        with open(answers, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(answer).encode() + b"\n")


def main() -> None:
    serve(0, _prepare())


def fork_helpers() -> None:
    """Be the forker of `helper_forker.py`. All is loaded now, and not in each helper."""
    import socket

    import admit.gpu.load  # noqa: F401
    from admit.util.forking import serve_forks

    _prepare()
    with contextlib.suppress(AdmitError):  # each helper meets it again, and says so
        nvml.load()
    channel = serve_forks(socket.socket(fileno=0)).detach()
    serve(channel, channel)
    os._exit(0)


def _prepare() -> int:
    """Keep the driver's own prints off the answers' pipe, and return that pipe's descriptor."""
    answers = os.dup(1)
    os.dup2(2, 1)  # the driver prints warnings of its own
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    return answers
