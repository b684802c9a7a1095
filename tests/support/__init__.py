"""Real servers and processes for the tests. Only the GPUs are simulated."""

import socket
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def until(condition, seconds=40, what=None):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + seconds
    pause, asked_at = 0.005, time.monotonic()
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so: {what() if what else condition}"
        # A condition that starts a command would else take a core from what it waits for.
        time.sleep(max(pause, min(time.monotonic() - asked_at, 1)))
        pause, asked_at = min(pause * 1.5, 0.1), time.monotonic()
    return value


def free_port(below=65536):
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            if (port := listener.getsockname()[1]) < below:
                return port
