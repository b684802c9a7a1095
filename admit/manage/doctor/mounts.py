"""How the file system that holds a path is mounted."""

import contextlib
import os
from typing import NamedTuple

MOUNT_TABLE = "/proc/self/mountinfo"


class Mount(NamedTuple):
    kind: str = ""
    options: tuple[str, ...] = ()


def mount_of(path: str) -> Mount:
    """Empty if it can't be found out."""
    with contextlib.suppress(OSError), open(MOUNT_TABLE, errors="replace") as table:
        device = os.stat(path).st_dev
        for row in table:
            if row.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                kind, *_, options = row.partition(" - ")[2].split()
                return Mount(kind, tuple(options.split(",")))
    return Mount()
