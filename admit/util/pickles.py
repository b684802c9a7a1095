"""Sending Python values over a socket between two of admit's own processes."""

import pickle
import socket
from typing import Any

_SIZE_BYTES = 4


def send(channel: socket.socket, value: object) -> None:
    data = pickle.dumps(value)
    channel.sendall(len(data).to_bytes(_SIZE_BYTES, "big") + data, socket.MSG_NOSIGNAL)


def receive(channel: socket.socket) -> Any:
    """Raises EOFError if the other end has gone."""

    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := channel.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    return pickle.loads(exactly(int.from_bytes(exactly(_SIZE_BYTES), "big")))
