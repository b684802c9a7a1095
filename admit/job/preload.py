"""Loading what supervising a job may come to need, since the job may outlast Python's own files."""

import contextlib
import importlib

AFTER_SECONDS = 0.1
"""How long after a job's start to load them. psutil is slow, and a shorter job does without."""


def load_all() -> None:
    with contextlib.suppress(ImportError, OSError):  # tried again when it is needed
        for module in ("admit.job.members", "admit.job.ending", "encodings.unicode_escape"):
            importlib.import_module(module)
