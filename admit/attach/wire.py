"""Notes and any number of byte streams, over the two pipes of one SSH session.

OpenSSH's own terminal would merge stdout with stderr, and its forwards need a second login once the
host is known. One session keeps them apart, and works wherever `admit submit --on` does.

A stream sends only as many chunks as its receiver has room for. So a reader that stalls holds up
its own stream, as a pipe would, and never a Ctrl-C behind it.
"""

import contextlib
import enum
import os
import select
import socket
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from queue import Empty, SimpleQueue

from admit.util import records
from admit.util.threads import start_thread

STDIN, STDOUT, STDERR, TERMINAL, FIRST_CONNECTION = range(5)
"""The streams' numbers."""
CHUNK_BYTES = 1 << 16
BEAT_SECONDS, SILENT_AFTER = 10.0, 90.0
"""The near end sends a note this often. Without any for that long, the connection has dropped."""
_CHUNKS_UNDER_WAY = 16
_HEADER = struct.Struct("!BII")


class _Frame(enum.IntEnum):
    NOTE = 0
    CHUNK = 1
    """An empty one ends its stream."""
    WRITTEN = 2
    REFUSED = 3


class Wire:
    """One end. It takes over both descriptors. Any thread may use it, and no method blocks.

    `on_note` gets each note from the other end, on the thread that reads, and None at the end.
    """

    def __init__(
        self, reading: int, writing: int, on_note: Callable[[records.Record | None], None]
    ) -> None:
        self._outbox: SimpleQueue[bytes | threading.Event | None] = SimpleQueue()
        self._inboxes: defaultdict[int, SimpleQueue[bytes]] = defaultdict(SimpleQueue)
        self._answers: dict[int, SimpleQueue[bool]] = {}
        """By stream: True for each chunk that there is room for, and False once it is refused."""
        self._lock = threading.Lock()
        self.heard_at = time.monotonic()
        start_thread("wire", lambda: self._read_all(reading, on_note))
        start_thread("wire", lambda: self._write_all(writing))

    def note(self, **fields: object) -> None:
        self._put(_Frame.NOTE, 0, records.dumps(fields).encode())

    def send(
        self, stream: int, chunks: Iterable[bytes], then: Callable[[], object] = lambda: None
    ) -> None:
        """Send chunks until they end, fail or are refused, and `then` call that."""
        answers = self._answers[stream] = SimpleQueue()
        for _ in range(_CHUNKS_UNDER_WAY):
            answers.put(True)

        def send_all() -> None:
            with contextlib.suppress(OSError):
                for chunk in chunks:
                    if not answers.get():
                        break
                    self._put(_Frame.CHUNK, stream, chunk)
            self._put(_Frame.CHUNK, stream)
            del self._answers[stream]
            then()

        start_thread("stream", send_all)

    def receive(
        self,
        stream: int,
        write: Callable[[bytes], object],
        then: Callable[[], object] = lambda: None,
    ) -> None:
        """Write a stream's chunks until it ends, and `then` call that. A failure refuses it."""

        def receive_all() -> None:
            chunks = iter(self._inbox(stream).get, b"")
            try:
                for chunk in chunks:
                    write(chunk)
                    self._put(_Frame.WRITTEN, stream)
            except OSError:
                self._put(_Frame.REFUSED, stream)
                for _ in chunks:
                    pass
            with self._lock:
                del self._inboxes[stream]
            then()

        start_thread("stream", receive_all)

    def carry(self, stream: int, connection: socket.socket) -> None:
        """Join a TCP connection to a stream both ways, and close it when both have ended."""
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        one_has_ended = threading.Lock()

        def close_if_last() -> None:
            if not one_has_ended.acquire(blocking=False):
                connection.close()

        def end_writing() -> None:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
            close_if_last()

        self.send(stream, iter(lambda: connection.recv(CHUNK_BYTES), b""), close_if_last)
        self.receive(stream, connection.sendall, end_writing)

    def flush(self, seconds: float) -> None:
        """Wait up to this long for all that was given so far to be on its way."""
        self._outbox.put(flushed := threading.Event())
        flushed.wait(seconds)

    def close(self) -> None:
        self._outbox.put(None)

    def _inbox(self, stream: int) -> "SimpleQueue[bytes]":
        with self._lock:
            return self._inboxes[stream]

    def _put(self, kind: _Frame, stream: int, data: bytes = b"") -> None:
        self._outbox.put(_HEADER.pack(kind, stream, len(data)) + data)

    def _write_all(self, descriptor: int) -> None:
        os.set_blocking(descriptor, True)
        with contextlib.suppress(OSError), open(descriptor, "wb") as pipe:
            for item in iter(self._outbox.get, None):
                if isinstance(item, threading.Event):
                    item.set()
                elif item:
                    pipe.write(item)
                    pipe.flush()

    def _read_all(self, descriptor: int, on_note: Callable[[records.Record | None], None]) -> None:
        with contextlib.suppress(OSError, ValueError, struct.error), open(descriptor, "rb") as pipe:
            while True:
                kind, stream, size = _HEADER.unpack(pipe.read(_HEADER.size))
                data, self.heard_at = pipe.read(size), time.monotonic()
                if kind == _Frame.NOTE:
                    on_note(records.loads(data))
                elif kind == _Frame.CHUNK:
                    self._inbox(stream).put(data)
                elif answers := self._answers.get(stream):
                    while kind == _Frame.REFUSED and not answers.empty():
                        with contextlib.suppress(Empty):
                            answers.get_nowait()
                    answers.put(kind == _Frame.WRITTEN)
        on_note(None)


def write_all(descriptor: int, data: bytes) -> None:
    """Write to a descriptor that another program may have made non-blocking."""
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
