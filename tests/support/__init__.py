"""Real servers and processes for the tests. Only the GPUs are simulated."""

import socket
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def until(condition, seconds=40, what=None):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so: {what() if what else condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def free_port(below=65536):
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            if (port := listener.getsockname()[1]) < below:
                return port
