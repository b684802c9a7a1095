"""Loading what supervising a job may come to need, since the job may outlast admit's own files."""

import contextlib
import importlib

AFTER_SECONDS = 0.1
"""psutil is slow to load, so a job that is over by then does without."""


def load_all() -> None:
    with contextlib.suppress(ImportError, OSError):  # tried again when it is needed
        for module in ("admit.job.members", "admit.job.ending", "encodings.unicode_escape"):
            importlib.import_module(module)
