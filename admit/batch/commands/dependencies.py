"""Finding the work that `--after` and `--after-any` name."""

import re
from collections.abc import Iterable

from admit.errors import BadRequest
from admit.machine.machine import Machine
from admit.model.job import DONE, Dependency

MAX_DEPENDENCIES = 1000


def dependencies(
    machine: Machine, after: Iterable[str], after_any: Iterable[str]
) -> tuple[tuple[Dependency, ...], tuple[str, ...]]:
    """The jobs and sweeps that these options name, and apart those that have succeeded."""
    wanted = dict.fromkeys(_words(after_any), False)
    wanted |= dict.fromkeys(_words(after), True)
    if not wanted:
        return (), ()
    if len(wanted) > MAX_DEPENDENCIES:
        raise BadRequest(
            f"--after names {len(wanted):,} jobs", f"name at most {MAX_DEPENDENCIES:,}"
        )
    from admit.batch.commands.awaited import dependency_on, find_awaited
    from admit.batch.records.lookup import JobLookup, own

    lookup = JobLookup(machine)
    jobs = [(lookup.latest_try(own(find_awaited(lookup, w))), must) for w, must in wanted.items()]
    awaited = tuple(dependency_on(job, must) for job, must in jobs if job.state != DONE)
    return awaited, tuple(job.id for job, _ in jobs if job.state == DONE)


def _words(lists: Iterable[str]) -> list[str]:
    """The ids or names in some lists. Spaces separate ids, but may be part of a name."""
    words = []
    for text in lists:
        separator = r"[,\s]" if re.fullmatch(r"[0-9a-fA-F,\s]*", text) else ","
        if not (found := [word.strip() for word in re.split(separator, text) if word.strip()]):
            raise BadRequest("--after names no job", "see whether the submit before it failed")
        words += found
    return words
