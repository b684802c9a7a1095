"""How a submitted job stands, by this host's disk and by Redis."""

from collections.abc import Iterable
from dataclasses import dataclass

from admit.batch.records import sweep_standing
from admit.model import job as model
from admit.model.job import Attempt, JobRecord, Listing, Summary


@dataclass(frozen=True)
class FoundJob:
    """All that this host can tell of one job."""

    summary: Summary
    """With the later of the disk's attempt and Redis's."""
    record: JobRecord | None
    listing: Listing | None
    attempt_is_on_disk: bool
    is_cancelled_on_disk: bool
    unheard: tuple[str, ...]
    """The hosts that must report on it before its state can be trusted."""
    is_written_off_on_disk: bool = False
    parts: "tuple[FoundJob, ...]" = ()
    """For a whole sweep that no machine is running, the unfinished parts that may yet."""

    @property
    def id(self) -> str:
        return self.summary.id

    @property
    def part_in(self) -> str | None:
        """The name of the sweep that it is a part in. Another host's part is known by its name."""
        if self.record:
            return self.record.sweep.request.name if self.record.sweep else None
        return sweep_standing.sweep_in(self.summary.name)

    @property
    def attempt(self) -> Attempt | None:
        return self.summary.attempt

    @property
    def state(self) -> str:
        if self.attempt and self.attempt.is_last:
            return self.attempt.state
        runs = self.attempt and self.attempt.state == model.RUNNING and self.attempt.has_started
        never_starts = self.is_cancelled_on_disk and not runs and len(self.hosts) == 1
        is_listed_so = self.listing and self.listing.is_written_off
        if never_starts or is_listed_so or self.is_written_off_on_disk:
            return model.CANCELLED
        return model.RUNNING if runs else model.QUEUED

    @property
    def is_starting(self) -> bool:
        """Whether it is `queued` only for the moment that its supervisor needs."""
        return bool(self.attempt and self.attempt.is_starting and not self.is_over)

    @property
    def is_over(self) -> bool:
        return self.state not in (model.QUEUED, model.RUNNING)

    @property
    def has_unlisted_cancel(self) -> bool:
        """Whether it may yet run or be running, and only this disk says that it should end."""
        is_listed = self.listing and self.listing.cancelled_by
        return self.is_cancelled_on_disk and not is_listed and self.ended_at is None

    @property
    def ended_at(self) -> float | None:
        return self.attempt.ended_at if self.attempt and self.attempt.is_last else None

    @property
    def over_since(self) -> float:
        """For a job that is over. One that was written off has no end, only its submission."""
        return self.ended_at or self.summary.submitted_at

    @property
    def has_failed(self) -> bool:
        """Whether it is over, and has neither succeeded nor been cancelled."""
        return self.state in (model.FAILED, model.SKIPPED, model.LOST)

    @property
    def starts(self) -> int:
        """How many times it has started."""
        return self.attempt.starts if self.attempt else 0

    @property
    def has_run(self) -> bool:
        return self.starts > 0

    @property
    def log(self) -> str | None:
        """Its log's path on its host. None with no record, or while that depends on the host."""
        logs = {offer.log for offer in self._offers}
        return logs.pop() if len(logs) == 1 else None

    @property
    def error_log(self) -> str | None:
        """The same for its stderr, if that has a file of its own."""
        logs = {offer.error_log for offer in self._offers}
        return logs.pop() if len(logs) == 1 else None

    @property
    def _offers(self) -> list[model.Offer]:
        hosts = (self.attempt.host,) if self.attempt else self.hosts
        return [offer for offer in self.record.offers if offer.host in hosts] if self.record else []

    @property
    def hosts(self) -> tuple[str, ...]:
        """Those that may still have the job."""
        is_held = self.attempt and not self.attempt.is_open
        return (self.attempt.host,) if self.attempt and is_held else self.summary.keepers


def oldest_first(jobs: Iterable[FoundJob]) -> list[FoundJob]:
    return sorted(jobs, key=lambda job: (job.summary.submitted_at, job.id))
