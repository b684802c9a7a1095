"""Answering from this host's disk when another asks, through Redis, how a job stands."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from admit.batch.records.folder import OFFERED, JobFolder
from admit.model.job import Summary

if TYPE_CHECKING:
    from admit.store.jobs import JobStore


def answer(folder: JobFolder, store: "JobStore", host: str, job_ids: Iterable[str]) -> None:
    """Report on the jobs that this host has done with.

    An open job is left to its runner, which alone knows that it is not just starting. A missing
    record is no answer, since the job may have run here from another `state_dir`, unless this one
    has the mark of its offer.
    """
    if not (spools := folder.spools_here):
        return
    summaries: dict[str, Summary | None] = {}
    for job_id in job_ids:
        if not any(spool.is_open(job_id) for spool in spools):
            job, attempt = folder.record(job_id), folder.latest_attempt(job_id)
            ran_here = attempt and attempt.host == host
            summaries[job_id] = job.summary(attempt if ran_here else None) if job else None
    never_queued = [
        i for i, found in summaries.items() if not found and folder.has_mark(i, OFFERED)
    ]
    for job_id, listing in store.read(never_queued).items():
        if not folder.latest_attempt(job_id):
            summaries[job_id] = replace(listing.summary, attempt=None)
    store.report(host, summaries)
