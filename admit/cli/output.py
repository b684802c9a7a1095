"""admit's own words go to stderr, so that stdout is the job's or the answer's alone."""

import contextlib
import io
import os
import sys

from admit.util.speech import speaker
from admit.util.text import printable


def say(message: str) -> None:
    """Say a line without waiting for a blocked stderr."""
    speaker.speak(lambda: _write(message))


def say_last(message: str) -> None:
    """Say a line that must not be lost, however long that takes. Release everything first."""
    speaker.finish()
    _write(message)


def prepare_stdout() -> None:
    """Have stdout escape what its encoding lacks, and fail like any other file if it is closed."""
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _write(message: str) -> None:
    # One unbuffered write, which neither mixes with another process's nor fails after a hang-up.
    if sys.__stderr__:
        line = f"admit: {printable(message)}\n".encode(sys.__stderr__.encoding, "backslashreplace")
        with contextlib.suppress(OSError):
            os.write(2, line)
