"""Real servers and processes for the tests. Only the GPUs are simulated."""

import contextlib
import random
import socket
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_PORTS = range(20000, 29000)
_ports_given = set()


def until(condition, seconds=40, what=None):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + seconds
    pause, asked_at = 0.005, time.monotonic()
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so: {what() if what else condition}"
        # A condition that starts a command would else take a core from what it waits for.
        time.sleep(max(pause, min(3 * (time.monotonic() - asked_at), 1)))
        pause, asked_at = min(pause * 1.5, 0.1), time.monotonic()
    return value


def free_port():
    """One below the range that the kernel hands out, so no connection takes it before a server."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in _ports_given:
                _ports_given.add(port)
                return port
