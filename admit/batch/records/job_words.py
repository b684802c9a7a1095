"""A submitted job's command, as words that can be run or checked."""

from collections.abc import Mapping

from admit.model.job import JobRecord
from admit.sweep.trials.placeholders import ANY_LEASE, with_lease
from admit.util.portable_text import native


def words_of(job: JobRecord, variables: Mapping[str, str] | None = None) -> list[str]:
    """A line's `{gpu}` and `{port}` are filled in from `variables`, or else as for any lease."""
    words = list(map(native, job.command))
    if job.is_line:
        words[-1] = with_lease(words[-1], variables or ANY_LEASE)
    return words
