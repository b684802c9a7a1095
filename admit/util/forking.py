"""A forker: a process that does nothing but fork, for whoever has its socket.

A fork shares a page with its parent until either writes to it, and in Python even reading an object
writes its count. A parent that goes on working thus leaves each fork with many pages of its own.
The forks of a forker share all that they don't touch themselves.
"""

import contextlib
import gc
import os
import signal
import socket
import struct

_NUMBER = struct.Struct("i")


def new_sockets() -> tuple[socket.socket, socket.socket]:
    """The end for `ask_for_fork`, which many processes may share, and that for `serve_forks`."""
    return _blocking_pair(socket.SOCK_SEQPACKET)


def ask_for_fork(forker: socket.socket) -> socket.socket:
    """The channel to a new fork, on which `pid_of_fork` comes first. It never waits.

    It raises OSError if the forker has ended.
    """
    ours, theirs = _blocking_pair(socket.SOCK_STREAM)
    with theirs, contextlib.ExitStack() as on_failure:
        on_failure.enter_context(ours)
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, _NUMBER.pack(theirs.fileno())
        forker.sendmsg([b"!"], [rights], socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        on_failure.pop_all()
    return ours


def pid_of_fork(channel: socket.socket) -> int:
    """Wait for the fork. It raises EOFError if the forker has ended, and OSError as `fork` does."""
    if not (answer := channel.recv(_NUMBER.size)):
        raise EOFError
    pid: int = _NUMBER.unpack(answer)[0]
    if pid < 0:
        raise OSError(-pid, os.strerror(-pid))
    return pid


def serve_forks(requests: socket.socket) -> socket.socket:
    """Be a forker, and exit once nobody can ask any more.

    It returns only in a fork, which has a session of its own, and gives that fork's channel.
    """
    signal.signal(signal.SIGCHLD, _reap)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    gc.freeze()  # a collection would write to every object
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 1, 1)
        if not request:
            os._exit(0)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            channel = socket.socket(fileno=descriptor)
            try:
                if not os.fork():
                    return _as_a_fork(requests, channel)
            except OSError as error:
                _answer(channel, -(error.errno or 1))
            channel.close()


def _as_a_fork(requests: socket.socket, channel: socket.socket) -> socket.socket:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    requests.close()
    os.setsid()
    _answer(channel, os.getpid())
    return channel


def _answer(channel: socket.socket, number: int) -> None:
    with contextlib.suppress(OSError):  # whoever asked has gone
        channel.send(_NUMBER.pack(number), socket.MSG_NOSIGNAL)


def _reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _blocking_pair(kind: int) -> tuple[socket.socket, socket.socket]:
    """They block, whatever a user's program has told `socket.setdefaulttimeout`."""
    pair = socket.socketpair(type=kind)
    for end in pair:
        end.setblocking(True)
    return pair
