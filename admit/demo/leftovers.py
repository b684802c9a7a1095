"""Finding the demo's processes that have left its process group, as submitted jobs do.

`python -m admit.demo.leftovers FOLDER` ends them, for a demo that was killed outright.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_GIVE_UP_SECONDS = 10.0


def detached(folder: Path) -> Iterator[psutil.Process]:
    """This user's processes that have no terminal, and a claim folder beneath the demo's folder.

    One with a terminal is the command of someone who has joined in, and is theirs to end.
    """
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.uids().real == os.getuid() and process.pid != os.getpid():
                claims = Path(process.environ().get("ADMIT_LOCK_DIR", ""))
                if folder in claims.parents and not process.terminal():
                    yield process


def end_all(folder: Path) -> None:
    """Kill those processes, and look again until there is none: a runner may just have forked."""
    deadline = time.monotonic() + _GIVE_UP_SECONDS
    while (found := list(detached(folder))) and time.monotonic() < deadline:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)


if __name__ == "__main__":
    end_all(Path(sys.argv[1]))
