"""`--port`: listening on this host's loopback, for a server that a job runs on another host."""

import contextlib
import errno
import functools
import itertools
import os
import socket
import time

from admit.attach.wire import FIRST_CONNECTION, Wire
from admit.errors import Shortage
from admit.job.port import port_in_use
from admit.util.threads import start_thread


class Forward:
    """It has the port from the start, so that a long wait is never in vain."""

    def __init__(self, port: int) -> None:
        self._listeners = []
        self._streams = itertools.count(FIRST_CONNECTION)
        # A browser tries both for `localhost`, and must not find someone else's server on one.
        for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
            try:
                self._listeners.append(socket.create_server((address, port), family=family))
            except OSError as error:
                if family == socket.AF_INET or error.errno == errno.EADDRINUSE:
                    raise port_in_use(port, os.strerror(error.errno or 0)) from None

    def begin(self, wire: Wire, far_port: int) -> None:
        for listener in self._listeners:
            start_thread("forward", functools.partial(self._accept, listener, wire, far_port))

    def _accept(self, listener: socket.socket, wire: Wire, far_port: int) -> None:
        while True:
            try:
                connection, stream = listener.accept()[0], next(self._streams)
                wire.note(connect=[stream, far_port])
                wire.carry(stream, connection)
            except (OSError, Shortage):  # some may close meanwhile
                time.sleep(0.1)


def connect(wire: Wire, stream: int, port: int) -> None:
    """At the far end: join a stream to the job's server, or end it if that is not listening yet."""

    def refuse(chunk: bytes) -> None:
        raise ConnectionRefusedError

    def join() -> None:
        with contextlib.suppress(OSError, Shortage):
            return wire.carry(stream, socket.create_connection(("localhost", port)))
        with contextlib.suppress(Shortage):
            wire.send(stream, ())
            wire.receive(stream, refuse)
        return None

    with contextlib.suppress(Shortage):
        start_thread("forward", join)
