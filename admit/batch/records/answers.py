"""Answering from this host's disk when another asks, through Redis, how a job stands."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from admit.batch.records.folder import JobFolder
from admit.model.job import Summary

if TYPE_CHECKING:
    from admit.store.jobs import JobStore


def answer(folder: JobFolder, store: "JobStore", host: str, job_ids: Iterable[str]) -> None:
    """Report on the jobs that this host has done with.

    An open job is left to its runner, which alone knows that it is not just starting. A missing
    record is no answer, since the job may have run here from another `state_dir`.
    """
    if not (spools := folder.spools_here):
        return
    summaries: dict[str, Summary | None] = {}
    for job_id in job_ids:
        if not any(spool.is_open(job_id) for spool in spools):
            job, attempt = folder.record(job_id), folder.latest_attempt(job_id)
            ran_here = attempt and attempt.host == host
            summaries[job_id] = job.summary(attempt if ran_here else None) if job else None
    store.report(host, summaries)
