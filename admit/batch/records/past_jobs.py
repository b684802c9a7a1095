"""Finding a few of a user's jobs without reading the rest, however many have ended.

It reads the open jobs, the loose ones and those that have changed, and asks the catalog only about
the others. So with no catalog it reads every job, and gives the same answers.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from admit.batch.records.catalog import Catalog, Entry, key_of
from admit.batch.records.found_job import FoundJob, oldest_first
from admit.batch.records.sources import Sources

Read = Callable[[Collection[str]], tuple[dict[str, FoundJob], bool]]
"""Gives those of some jobs that can be found, and whether an outage may have hidden others."""
_PAGE, _SLOW_TO_READ = 5000, 20_000
_NEWEST_FIRST = "submitted_at DESC, id DESC"


class Horizon(NamedTuple):
    """Which jobs there were at some time: these ids, and the catalog's up to a number."""

    time: float
    ids: set[str]
    edition: int
    last_number: int


class PastJobs:
    """The user's jobs as they were when this was made. As a rule a list has the oldest first."""

    def __init__(self, sources: Sources, read: Read, say: Callable[[str], None]) -> None:
        self._sources, self._read_afresh, self._made_at = sources, read, time.time()
        self._say, self._is_redis_down = say, bool(sources.outage)
        self._found: dict[str, FoundJob | None] = {}
        self._catalog: Catalog | None = None
        self._loose: set[str] = set()
        """The ids for which that catalog can't answer, with those of the open jobs."""
        self._read_to_settle: set[str] = set()
        self._loose_by_name: dict[str, list[FoundJob]] | None = None

    def unfinished(self) -> list[FoundJob]:
        self._sources.ask(self._settle)
        return oldest_first(job for job in self._read(self._loose) if not job.is_over)

    def newest(self) -> FoundJob | None:
        jobs = oldest_first(self._with_the_loose(self._saved("1", order=_NEWEST_FIRST, most=1)))
        return jobs[-1] if jobs else None

    def named(self, name: str) -> list[FoundJob]:
        """Every unfinished job so named, and at least the newest that is over."""
        saved = self._saved("name = ?", key_of(name), order=_NEWEST_FIRST, most=1)
        if self._loose_by_name is None:
            by_name = defaultdict(list)
            for job in self._read(self._loose):
                by_name[job.summary.name].append(job)
            self._loose_by_name = by_name
        return oldest_first([*self._read(saved), *self._loose_by_name.get(name, ())])

    def ids_beginning(self, text: str, most: int) -> list[str]:
        saved = self._saved("id >= ? AND id < ?", text, f"{text}~", order="id", most=most)
        ids = [*saved, *(job_id for job_id in self._loose if job_id.startswith(text))]
        return sorted(job.id for job in self._read(ids))[:most]

    def with_claim(self, claim_id: str) -> FoundJob | None:
        jobs = self._with_the_loose(self._saved("claim = ?", key_of(claim_id)))
        return next((job for job in jobs if job.attempt and job.attempt.claim == claim_id), None)

    def in_array(self, number: str) -> list[FoundJob]:
        jobs = self._with_the_loose(self._saved("array = ?", key_of(number)))
        return oldest_first(job for job in jobs if _array_of(job) == number)

    def parts(self) -> list[FoundJob]:
        """The parts in sweeps that have a record here."""
        jobs = self._with_the_loose(self._saved("is_part"))
        return oldest_first(job for job in jobs if job.record and job.record.sweep)

    def ended_since(self, moment: float, most: int | None = None) -> list[FoundJob]:
        """The jobs that ended then or later, or of those the `most` latest, in the order of ending.

        One whose ending only Redis knows stays among them in an outage, though it looks unfinished.
        """
        saved = self._saved("ended_at >= ?", moment, order="ended_at DESC, id DESC", most=most)
        jobs = self._read(saved) + [job for job in self._read(self._loose) if job.is_over]
        ended = [job for job in jobs if not job.is_over or job.over_since >= moment]
        return sorted(ended, key=lambda job: (job.over_since, job.id))[-(most or 0) :]

    def failed_since(self, moment: float) -> list[FoundJob]:
        jobs = self._with_the_loose(self._saved("has_failed AND ended_at >= ?", moment))
        return oldest_first(job for job in jobs if job.has_failed and job.over_since >= moment)

    def retries_of(self, job_ids: set[str]) -> list[FoundJob]:
        query, terms = "SELECT id FROM jobs WHERE retry_of = ?", [(key_of(i),) for i in job_ids]
        rows = self._sources.ask(lambda: self._settle().rows_for_each(query, terms))
        jobs = self._with_the_loose(job_id for (job_id,) in rows)
        return [job for job in jobs if job.summary.retry_of in job_ids]

    def versions(self) -> set[str]:
        """The ids of the code of every job that has a record here."""
        query = "SELECT DISTINCT version FROM jobs WHERE version IS NOT NULL"
        saved = self._sources.ask(lambda: self._settle().ids(query))
        return {*saved, *filter(None, map(_version_of, self._read(self._loose)))}

    def horizon(self) -> Horizon:
        catalog = self._sources.ask(self._settle)
        ids = self._loose | self._read_to_settle
        return Horizon(self._made_at, ids, catalog.edition, catalog.last_number)

    def beyond(self, horizon: Horizon) -> list[FoundJob]:
        """The jobs that have been submitted since, whatever the clocks of their hosts say."""

        def newcomers() -> list[FoundJob]:
            catalog = self._settle()
            if horizon.edition not in (0, catalog.edition):  # its numbers mean nothing now
                jobs = self._with_the_loose(self._saved("submitted_at >= ?", horizon.time))
                later = (job for job in jobs if job.summary.submitted_at >= horizon.time)
                return [job for job in later if job.id not in horizon.ids]
            ids = {*catalog.ids("SELECT id FROM jobs WHERE number > ?", horizon.last_number)}
            query = "SELECT id FROM jobs WHERE id = ? AND number <= ?"
            terms = [(job_id, horizon.last_number) for job_id in self._loose - horizon.ids]
            earlier = {job_id for (job_id,) in catalog.rows_for_each(query, terms)}
            return self._read((ids | self._loose) - earlier - horizon.ids)

        return oldest_first(self._sources.ask(newcomers))

    def _saved(
        self, condition: str, *terms: object, order: str = "NULL", most: int | None = None
    ) -> list[str]:
        """The ids of the settled jobs that meet a condition in SQL, and that can be read now."""

        def select() -> list[str]:
            catalog, readable = self._settle(), " AND is_on_disk" * self._is_redis_down
            query = f"SELECT id FROM jobs WHERE {condition}{readable} ORDER BY {order}"
            with catalog.cursor(query, *terms) as rows:
                ids = (job_id for (job_id,) in rows if job_id not in self._loose)
                return list(itertools.islice(ids, most))

        return self._sources.ask(select)

    def _settle(self) -> Catalog:
        """Read what the catalog can't answer for, once, and give it those that are over."""
        sources, catalog = self._sources, self._sources.catalog
        if catalog is not self._catalog:
            ids = sources.changed_ids.union(catalog.ids("SELECT id FROM jobs WHERE is_loose"))
            self._read_to_settle = ids - sources.open_ids
            ordered = sorted(self._read_to_settle)
            for start in range(0, len(ordered) or 1, _PAGE):  # so that a Ctrl-C loses little
                saved = self._save(ordered[start : start + _PAGE])
                ids -= saved
                if start:  # all of a long history would take hundreds of MB
                    self._found = {i: job for i, job in self._found.items() if i not in saved}
                elif saved and len(ordered) > _SLOW_TO_READ:
                    self._say(f"indexing {len(ordered):,} jobs, which is needed only once")
            self._catalog, self._loose, self._loose_by_name = catalog, ids | sources.open_ids, None
        return catalog

    def _save(self, job_ids: list[str]) -> set[str]:
        """Read some jobs, and return those for which the catalog can answer from now on."""
        jobs = self._read(job_ids)
        settled = [_entry_of(job) for job in jobs if _is_settled(job)]
        missing = set() if self._is_redis_down else set(job_ids).difference(j.id for j in jobs)
        is_saved = self._sources.save(settled, missing)
        return missing.union(entry.id for entry in settled) if is_saved else set()

    def _with_the_loose(self, job_ids: Iterable[str]) -> list[FoundJob]:
        return self._read(self._loose.union(job_ids))

    def _read(self, job_ids: Collection[str]) -> list[FoundJob]:
        if unread := [job_id for job_id in job_ids if job_id not in self._found]:
            found, is_redis_down = self._read_afresh(unread)
            self._found |= {job_id: found.get(job_id) for job_id in unread}
            self._is_redis_down |= is_redis_down
        return [job for job_id in job_ids if (job := self._found[job_id])]


def _is_settled(job: FoundJob) -> bool:
    """Whether nothing can change it but what a source would show."""
    return job.ended_at is not None or bool(job.listing and job.listing.is_written_off)


def _entry_of(job: FoundJob) -> Entry:
    return Entry(
        id=job.id,
        name=key_of(job.summary.name),
        submitted_at=job.summary.submitted_at,
        ended_at=job.over_since,
        has_failed=job.has_failed,
        is_on_disk=job.record is not None,
        is_part=bool(job.record and job.record.sweep),
        retry_of=key_of(job.summary.retry_of),
        claim=key_of(job.attempt.claim if job.attempt else None),
        array=key_of(_array_of(job)),
        version=_version_of(job),
    )


def _array_of(job: FoundJob) -> str | None:
    return job.record.element.array if job.record and job.record.element else None


def _version_of(job: FoundJob) -> str | None:
    return job.record.snapshot.code.id if job.record and job.record.snapshot else None
