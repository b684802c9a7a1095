"""What a runner of submitted jobs tells its host and the pool. The field names are JSON keys."""

from admit.util.data import Frozen
from admit.util.records import observed

SILENT_AFTER = 5.0
"""A runner shows that it is alive once a second, and is silent after this long."""


class HeldJobs(Frozen):
    """Like jobs that may not begin yet. All but `count` is of the first of them."""

    job: str
    since: float
    count: int = 1
    name: str | None = None
    wants: str | None = None
    """None for the jobs, of any kinds, that the notice had no room for."""
    after: tuple[str, ...] = ()
    """The first few of the jobs that have yet to end."""
    after_count: int = 0
    begin_at: float | None = None
    cap: int | None = None
    """If its array's cap holds it, how many of the array may run at once."""
    sweep: str | None = None
    """The sweep of which it is a part."""


class RunnerNotice(Frozen):
    """One runner's counts, for `admit status` and the exporter. It outlasts a killed runner."""

    id: str
    host: str
    queued: int = 0
    """A job that is offered to several hosts counts on each."""
    running: int = 0
    user: str = ""
    trouble: str | None = None
    """What keeps it from queueing or starting its jobs, such as a full disk."""
    held: tuple[str, ...] = ()
    """For the first few jobs that wait because of a changed file: the id, a space, and why."""
    folder: str = ""
    """A checksum of its `JobFolder`'s path."""
    held_jobs: tuple[HeldJobs, ...] = ()
    silent_seconds: float = observed(0.0)

    @property
    def is_silent(self) -> bool:
        return self.silent_seconds > SILENT_AFTER
