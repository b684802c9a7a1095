"""A spool's `closings`: what has come into `closed/` or gone, so that nobody need list that folder.

Each line is the folder's stamp before a change, its stamp after it, and then `+ID` or `-ID` for
each job. A reader believes the lines only if they lead, with no break, from the stamp that it last
saw to the present one. A crash, a full disk, an earlier release or a person leaves a break, and the
reader then lists the folder. So the file is never synced, and may be deleted at any time.
"""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from admit.util.files import append_privately

CAME, WENT = "+", "-"
_LARGEST_BYTES = 1 << 20
_COARSEST_STAMP_SECONDS = 2.0


class Closed(NamedTuple):
    """What has happened to `closed/` since a reader's last bookmark."""

    bookmark: str
    ids: dict[str, bool] | None
    """Whether each job that has come or gone is there now. None if the folder must be listed."""


def stamp_of(folder: Path) -> str:
    """Text that changes whenever a name in the folder does. Empty if the folder can't be read."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # NFS now asks its server
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        return f"{status.st_ino}:{status.st_ctime_ns}"
    return ""


class Closings:
    def __init__(self, closed: Path) -> None:
        self._closed, self._path = closed, closed.with_name("closings")

    def note(self, before: str, after: str, sign: str, job_ids: Iterable[str]) -> None:
        words = before, after, *(sign + job_id for job_id in job_ids)
        with contextlib.suppress(OSError), append_privately(self._path) as file:
            if file.tell() > _LARGEST_BYTES:
                file.truncate(0)
            file.write(f"{' '.join(words)}\n".encode())

    def since(self, bookmark: str) -> Closed:
        """Call this before listing the folder, so that no later change is taken to be known."""
        stamp, _, offset = bookmark.partition(" ")
        present = stamp_of(self._closed)
        lines, end = self._lines(int(offset or 0))
        stamps = [stamp, *(after for _, after, *_ in lines)]
        if stamp and present in stamps and [line[0] for line in lines] == stamps[:-1]:
            ids = {word[1:]: word[0] == CAME for line in lines for word in line[2:]}
            return Closed(f"{stamps[-1]} {end}", ids)
        # A writer that notes nothing may be at work, and its next change may get the same stamp.
        age = time.time() - int(present.partition(":")[2] or 0) / 1e9
        is_in_doubt = abs(age) < _COARSEST_STAMP_SECONDS and present not in stamps[1:]
        return Closed(f"{'' if is_in_doubt else present} {end}", None)

    def _lines(self, offset: int) -> tuple[list[list[str]], int]:
        """The words of each whole line after `offset`, and where the last of those ends."""
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            start = file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
            text = file.read().decode("ascii", "replace")
            whole = text[: text.rfind("\n") + 1]
            lines = [words for line in whole.splitlines() if len(words := line.split()) > 2]
            return lines, start + len(whole)
        return [], 0
