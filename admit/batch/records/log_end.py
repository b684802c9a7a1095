"""The last lines that a job has written."""

import contextlib
import os
import stat

from admit.batch.records.folder import JobFolder
from admit.model.job import JobRecord
from admit.util.portable_text import native
from admit.util.text import plain_lines

_MOST_BYTES, _LONGEST_LINE = 64 << 10, 1000


def log_end(folder: JobFolder, job: JobRecord, host: str, after: int = 0) -> list[str]:
    """The end of the file that gets a job's errors there, from that byte on, if it can be read."""
    log, error_log = job.logs_on(host)
    path = native(named) if (named := error_log or log) else folder.default_log(job.id)
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):  # a pipe's text is its reader's
            was_emptied = status.st_size < after
            with open(path, "rb") as file:
                file.seek(max(status.st_size - _MOST_BYTES, 0 if was_emptied else after))
                return plain_lines(file.read(_MOST_BYTES), _LONGEST_LINE)
    return []
