"""Keeping a job back while a file has changed that it would read where there is no hook."""

import time
from collections.abc import Collection

from admit.errors import AdmitError
from admit.job.environment import unpacked
from admit.model.job import JobInput, JobRecord
from admit.settings import Settings
from admit.snapshot.obstacles import why_it_waits
from admit.snapshot.running import FromSnapshot
from admit.util.portable_text import native

_MOST_SHOWN = 10
_LEAST_PAUSE, _PAUSE_PER_JOB = 1.0, 0.02


def why_held(
    settings: Settings, job: JobRecord, job_input: JobInput | None, written: Collection[str]
) -> str | None:
    """`written` is what earlier work has passed on to the job."""
    if not (job.may_be_held and job.snapshot and job_input):
        return None
    try:
        source = FromSnapshot(settings, job.snapshot, native(job.folder))
        words, stdin = list(map(native, job.command)), job_input.stdin and native(job_input.stdin)
        names = source.obstacles(source.reach(words, unpacked(job_input.variables), stdin), written)
    except (AdmitError, OSError):
        return None  # its start fails, and says why
    fix = f"put that back, or `admit update {job.id} --live`"
    return f"{why_it_waits(names)}; {fix}" if names else None


class Holds(dict[str, str]):
    """By id, why each of a runner's held jobs waits."""

    @property
    def look_again_at(self) -> float:
        return time.time() + max(_LEAST_PAUSE, _PAUSE_PER_JOB * len(self))

    @property
    def shown(self) -> tuple[str, ...]:
        return tuple(f"{job_id} {self[job_id][:300]}" for job_id in list(self)[:_MOST_SHOWN])
