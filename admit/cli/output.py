"""admit's own words go to stderr, so that stdout is the job's or the answer's alone."""

import contextlib
import os
import sys

from admit.text import printable


def say(message: str) -> None:
    # One unbuffered write, which neither mixes with another process's nor fails after a hang-up.
    if sys.__stderr__:
        line = f"admit: {printable(message)}\n".encode(sys.__stderr__.encoding, "backslashreplace")
        with contextlib.suppress(OSError):
            os.write(2, line)
