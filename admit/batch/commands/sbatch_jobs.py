"""The jobs that a submission in sbatch's terms makes, with their numbers and dependencies."""

from dataclasses import replace

from admit.batch.commands.dependencies import dependencies
from admit.batch.records.log_names import number_of
from admit.batch.records.lookup import JobLookup
from admit.batch.slurm.arrays import numbered_ids, parse_array
from admit.batch.slurm.dependency import awaited_by
from admit.errors import BadRequest
from admit.machine.machine import Machine
from admit.model.job import JobRecord
from admit.util.parsing import named

MAX_PAIRS = 100_000
"""Of a new job and one that it waits for. The runner looks at each pair when such a job ends."""


def as_slurm_would(
    machine: Machine, job: JobRecord, array: str | None, dependency: str | None
) -> list[JobRecord]:
    lookup, by_index = JobLookup(machine), dict[int, list[str]]()
    elements = [] if array is None else named("--array", parse_array, array)
    if dependency is not None:
        awaited = named("--dependency", lambda d: awaited_by(lookup, d, job.name), dependency)
        job, by_index = _after(machine, job, awaited.after, awaited.after_any), awaited.by_index
    if by_index and not elements:
        raise BadRequest("--dependency: aftercorr is for an array", "give --array, or use afterok")
    require_few_pairs(len(elements), job)
    if not job.sbatch:
        return [job]
    first, *ids = numbered_ids(lookup.folder, 1 + len(elements))
    jobs = []
    for job_id, element in zip(ids, elements, strict=True):
        own = replace(job, id=job_id, element=replace(element, array=number_of(first)))
        jobs.append(_after(machine, own, by_index.get(element.index, []), []))
    return jobs or [replace(job, id=first)]


def require_few_pairs(count: int, job: JobRecord) -> None:
    """Raise if so many jobs like this one would wait for too many."""
    if count * len(job.after) > MAX_PAIRS:
        raise BadRequest(
            f"each of {count:,} jobs would wait for {len(job.after):,}",
            "put one job between the two sets, such as `admit submit -n 0 --after IDS true`",
        )


def _after(machine: Machine, job: JobRecord, after: list[str], after_any: list[str]) -> JobRecord:
    awaited, succeeded = dependencies(machine, after, after_any)
    return replace(job, after=job.after + awaited, was_after=job.was_after + succeeded)
