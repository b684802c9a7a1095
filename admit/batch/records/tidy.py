"""Deleting a job's environment 7 days after its end, and its record and its code after 90."""

import contextlib
import time
from pathlib import Path

from admit.batch.records.lookup import JobLookup
from admit.batch.records.spool import CLOSED, OPEN, Spool
from admit.machine.machine import Machine
from admit.model.job import KEEP_ENVIRONMENT_SECONDS, KEEP_RECORD_SECONDS
from admit.snapshot.store import CodeStore
from admit.util.files import DRAFT

_EVERY_SECONDS = 3600


def tidy_if_due(machine: Machine) -> None:
    """Tidy each of this host's spools that has not been for an hour. Logs are their owner's."""
    lookup, now = JobLookup(machine), time.time()
    lookup.folder.take_passing_cancels()
    for spool in lookup.folder.spools_here:
        stamp = spool.path / "tidied"
        if not stamp.exists() or abs(now - stamp.stat().st_mtime) > _EVERY_SECONDS:
            stamp.touch(0o600)
            _tidy(lookup, spool, now)
    CodeStore(machine.settings).tidy_if_due(lambda: versions_in_use(machine))


def versions_in_use(machine: Machine) -> set[str]:
    """Those of the jobs that still have a record, and of the sweeps that can be resumed."""
    from admit.sweep.state.kept import kept_versions

    spools = JobLookup(machine).folder.spools
    jobs = (spool.record(i) for spool in spools for part in (OPEN, CLOSED) for i in spool.ids(part))
    versions = {job.snapshot.code.id for job in jobs if job and job.snapshot}
    return versions | kept_versions(machine.settings)


def _delete_drafts(folder: Path, now: float) -> None:
    """Delete what a killed writer has left half written, which may hold an environment."""
    for draft in folder.glob(f"{DRAFT}*"):
        with contextlib.suppress(OSError):
            if now - draft.stat().st_mtime > _EVERY_SECONDS:
                draft.unlink()


def _tidy(lookup: JobLookup, spool: Spool, now: float) -> None:
    for folder in spool.path, spool.path / OPEN, spool.path / CLOSED, lookup.folder.attempts:
        _delete_drafts(folder, now)
    written_at = {i: (spool.path / CLOSED / i).stat().st_mtime for i in spool.ids(CLOSED)}
    old = [i for i, moment in written_at.items() if now - moment > KEEP_ENVIRONMENT_SECONDS]
    attempts_to_go = set()
    for job in lookup.read(old, tolerate_outage=True).values():
        if not job.record or (job.listing and not job.is_over):
            continue
        # Of a job that was sent elsewhere, and that Redis has lost, only the beginning is known.
        age = now - (job.ended_at or job.record.arrived_at)
        if age > KEEP_RECORD_SECONDS:
            spool.delete(CLOSED, job.id)
            if not lookup.folder.record(job.id):  # else a host that shares the disk has it too
                attempts_to_go.add(job.id)
        elif age > KEEP_ENVIRONMENT_SECONDS and spool.input(job.id):
            spool.write(CLOSED, [job.record], None)
    lookup.folder.delete_attempts(attempts_to_go, offers_before=now - KEEP_RECORD_SECONDS)
