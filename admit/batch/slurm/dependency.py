"""The jobs that Slurm's `--dependency` names."""

import re
from typing import NamedTuple

from admit.batch.records.log_names import NUMBER_DIGITS
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import BadRequest
from admit.util.text import quoted

_KINDS = "afterok", "afterany", "aftercorr"
_FORMS = "write afterok:ID, afterany:ID, aftercorr:ID or singleton"


class Awaited(NamedTuple):
    """The ids that `--after` and `--after-any` would be given."""

    after: list[str]
    after_any: list[str]
    by_index: dict[int, list[str]]
    """For each element of an array, those that it alone waits for."""


def parse_dependency(typed: str) -> list[tuple[str, str]]:
    """Each kind with each job that is named for it. Slurm takes a bare id for `afterany`."""
    if "?" in typed:
        raise BadRequest("a job can't wait for just one of several", "write , in place of ?")
    found = []
    kind = "afterany"
    for item in typed.strip().split(","):
        first, *names = re.split(r"[:\s]+", item.strip())
        if first.lower() == "singleton":
            found.append(("singleton", ""))
            continue
        if first.lower().startswith("after"):
            kind = first.lower()
        else:
            names.insert(0, first)
        if kind not in _KINDS:
            raise BadRequest(f"admit has nothing like {quoted(kind)}", _FORMS)
        if not names or not all(names):
            raise BadRequest(f"{kind} names no job", "see whether the submit before it failed")
        if variable := next((name for name in names if "$" in name), None):
            fix = "give --dependency to `admit submit`, where the shell fills that in"
            raise BadRequest(f"{quoted(variable)} is not an id", fix)
        found += [(kind, name) for name in names]
    return found


def awaited_by(lookup: JobLookup, typed: str, name: str) -> Awaited:
    """`name` is that of the job that waits. An array's number stands for all its elements."""
    found = Awaited([], [], {})

    def elements(word: str) -> list[FoundJob]:
        if not (match := re.fullmatch(rf"([0-9]{{{NUMBER_DIGITS}}})(?:_([0-9]+))?", word)):
            return []
        places = ((job, job.record.element) for job in lookup.past.in_array(match[1]) if job.record)
        return [
            job
            for job, element in places
            if element and not job.summary.retry_of
            if match[2] is None or element.index == int(match[2])
        ]

    for kind, word in parse_dependency(typed):
        if kind == "singleton":
            found.after_any.extend(job.id for job in lookup.past.named(name) if not job.is_over)
        elif kind == "aftercorr":
            for job in elements(word) or [lookup.find_own(word)]:
                if not (job.record and job.record.element):
                    raise BadRequest(f"{job.id} is in no array that this host sent", "use afterok")
                found.by_index.setdefault(job.record.element.index, []).append(job.id)
        else:
            ids = [job.id for job in elements(word)] or [word]
            (found.after if kind == "afterok" else found.after_any).extend(ids)
    return found
