"""Giving the children of multiprocessing's fork server the present lease's devices.

They are forks of a server, which keeps the environment that it was started with, and whatever its
imports made of that. So each lease gets a server of its own.
"""

import contextlib
import os
import sys

_retired: list[int] = []


def retire_fork_server() -> None:
    """Have the next child start a new server. The old one ends when its own children have.

    multiprocessing has no public way to do that, and its private one waits for those children.
    """
    for pid in list(_retired):
        with contextlib.suppress(ChildProcessError):
            if not os.waitpid(pid, os.WNOHANG)[0]:
                continue
        _retired.remove(pid)
    if module := sys.modules.get("multiprocessing.forkserver"):
        server = module._forkserver
        with server._lock:
            if server._forkserver_pid is not None:
                _retired.append(server._forkserver_pid)
                os.close(server._forkserver_alive_fd)
                server._forkserver_pid = server._forkserver_alive_fd = None
