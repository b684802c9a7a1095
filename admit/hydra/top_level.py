"""Keeping what a restarted program does before it calls the task from harming the job."""

import atexit
import contextlib
import multiprocessing
import os
import threading
from collections.abc import Iterator, Mapping
from multiprocessing import spawn
from typing import Any, NamedTuple

import psutil


@contextlib.contextmanager
def lease_protected(lease: Mapping[str, str]) -> Iterator[set[str]]:
    """Within the block, `os.environ` ignores changes to a lease's variables. Yields their names.

    Many scripts begin by setting CUDA_VISIBLE_DEVICES. To put it back afterwards would be too late
    for those that also start CUDA.
    """
    overruled: set[str] = set()
    usual = type(os.environ)

    class Protected(usual):  # type: ignore[misc, valid-type]
        def __setitem__(self, name: str, value: str) -> None:
            if name not in lease:
                super().__setitem__(name, value)
            elif value != lease[name]:
                overruled.add(name)

        def __delitem__(self, name: str) -> None:
            if name in lease:
                overruled.add(name)
            else:
                super().__delitem__(name)

        def clear(self) -> None:  # the usual one goes on until nothing is left
            for name in self.keys() - lease.keys():
                del self[name]

    os.environ.__class__ = Protected
    try:
        yield overruled
    finally:
        os.environ.__class__ = usual


def protect_spawned_workers(lease: Mapping[str, str]) -> None:
    """Protect the lease in each worker that multiprocessing spawns, which runs the script again.

    multiprocessing has no hook for that, so this adds to what such a worker unpickles first.
    """
    gather = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: gather(name) | {"admit": _Protection(dict(lease))}


class _Protection(NamedTuple):
    lease: dict[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _protect_this_worker, (self.lease,)


def _protect_this_worker(lease: Mapping[str, str]) -> None:
    os.environ.update(lease)  # a fork server may have run the script already
    spawn.prepare = lease_protected(lease)(spawn.prepare)
    protect_spawned_workers(lease)


@contextlib.contextmanager
def helpers_ended_at_exit() -> Iterator[None]:
    """Threads and processes that start within the block don't outlast this process.

    The lines that would stop them come after the call of the task, and a job never gets there.
    They would hold its lease for ever.
    """
    children: list[psutil.Process] = []
    atexit.register(_terminate, children)  # first, so that the program's own handlers precede it
    start_thread = threading.Thread.start

    def start_as_daemon(thread: threading.Thread) -> None:
        if thread.ident is None:
            thread.daemon = True
        start_thread(thread)

    threading.Thread.start = start_as_daemon  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        threading.Thread.start = start_thread  # type: ignore[method-assign]
        children += psutil.Process().children(recursive=True)
        for worker in multiprocessing.active_children():
            if not worker.daemon:  # multiprocessing's own handler, which runs after, would wait
                atexit.register(worker.terminate)


def _terminate(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
