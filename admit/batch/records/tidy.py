"""Deleting a job's environment 7 days after its end, and its record and its code after 90."""

import contextlib
import math
import os
import time
from pathlib import Path

from admit.batch.records.lookup import JobLookup
from admit.batch.records.spool import CLOSED, OPEN, Spool
from admit.machine.machine import Machine
from admit.model.job import KEEP_ENVIRONMENT_SECONDS, KEEP_RECORD_SECONDS
from admit.snapshot.store import CodeStore
from admit.util.files import DRAFT

_EVERY_SECONDS, _DAY = 3600, 86400
_PAGE = 1000


def tidy_if_due(machine: Machine) -> None:
    """Tidy each of this host's spools that has not been for an hour. Logs are their owner's.

    Only the first tidying of each day does what needs a list of all the files.
    """
    lookup, now = JobLookup(machine), time.time()
    lookup.folder.take_passing_cancels()
    for spool in lookup.folder.spools_here:
        stamp = spool.path / "tidied"
        tidied_at = stamp.stat().st_mtime if stamp.exists() else 0.0
        if abs(now - tidied_at) > _EVERY_SECONDS:
            stamp.touch(0o600)
            _tidy(lookup, spool, now, is_thorough=now // _DAY != tidied_at // _DAY)
    CodeStore(machine.settings).tidy_if_due(lambda: versions_in_use(machine))


def versions_in_use(machine: Machine) -> set[str]:
    """Those of the jobs that still have a record, and of the sweeps that can be resumed."""
    from admit.sweep.state.kept import kept_versions

    past = JobLookup(machine).look_again(at_every_record=True)
    return past.versions() | kept_versions(machine.settings)


def _delete_drafts(folder: Path, now: float) -> None:
    """Delete what a killed writer has left half written, which may hold an environment."""
    for draft in folder.glob(f"{DRAFT}*"):
        with contextlib.suppress(OSError):
            if now - draft.stat().st_mtime > _EVERY_SECONDS:
                draft.unlink()


def _tidy(lookup: JobLookup, spool: Spool, now: float, is_thorough: bool) -> None:
    from admit.batch.records.catalog import delete_unused_catalogs
    from admit.batch.records.sources import Sources

    folder = lookup.folder
    large = (spool.path / CLOSED, folder.attempts) if is_thorough else ()
    for path in spool.path, spool.path / OPEN, *large:
        _delete_drafts(path, now)
    sources = Sources(folder, is_thorough=is_thorough)
    sources.save()
    next_at, deleted = _tidy_records(lookup, spool, sources.due_for_tidying(spool, now), now)
    sources.catalog.set_moments(spool.id, next_at)
    if deleted:
        Sources(folder).save(even_few=True)
    if deleted or is_thorough:
        gone = deleted - folder.records_of(deleted).keys()  # a host that shares the disk has those
        folder.delete_attempts(gone, offers_before=now - KEEP_RECORD_SECONDS)
        delete_unused_catalogs(folder)


def _tidy_records(
    lookup: JobLookup, spool: Spool, job_ids: set[str], now: float
) -> tuple[dict[str, float], set[str]]:
    """Returns when each job is next due, if that is known, and the ids of those it has deleted."""
    next_at, deleted = dict[str, float](), set[str]()
    for job_id in job_ids:
        with contextlib.suppress(FileNotFoundError):
            written_at = os.stat(f"{spool.path}/{CLOSED}/{job_id}").st_mtime
            next_at[job_id] = written_at + KEEP_ENVIRONMENT_SECONDS
    old = [job_id for job_id, moment in next_at.items() if moment < now]
    for start in range(0, len(old), _PAGE):  # a runner never gives back the memory that it takes
        for job in lookup.read(old[start : start + _PAGE], tolerate_outage=True).values():
            if not job.record or (job.listing and not job.is_over):
                continue
            # Of a job that was sent elsewhere, and that Redis has lost, only the arrival is known.
            ended_at = job.ended_at or job.record.arrived_at
            if now - ended_at > KEEP_RECORD_SECONDS:
                spool.delete(CLOSED, job.id)
                deleted.add(job.id)
            elif now - ended_at > KEEP_ENVIRONMENT_SECONDS:
                if spool.input(job.id):
                    spool.write(CLOSED, [job.record], None)
                next_at[job.id] = math.ceil((ended_at + KEEP_RECORD_SECONDS) / _DAY) * _DAY
            else:
                next_at[job.id] = ended_at + KEEP_ENVIRONMENT_SECONDS
    return next_at, deleted
