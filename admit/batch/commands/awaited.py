"""What a word means in `admit wait` and `--after`: a job, or a whole sweep."""

import re

from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.sweep_standing import sweep_in, wait_id
from admit.errors import AdmitError, BadRequest, StoreDown
from admit.model.claim import ID_PATTERN
from admit.model.job import DONE, Dependency, part_name
from admit.util.parsing import parse_label
from admit.util.text import quoted
from admit.util.users import current_user


def find_awaited(lookup: JobLookup, typed: str) -> FoundJob:
    """The job or the sweep that an id or a name means. `sweep/NAME` is always the sweep.

    Of a job and a sweep with one name, one that has succeeded gives way to the other while that is
    unfinished, since the wait is then right whichever was meant.
    """
    word = typed.strip()
    if re.fullmatch(ID_PATTERN, word.lower()) and (job := lookup.find_by_id(word)):
        return job
    if (name := sweep_in(word)) and word == part_name(name) and is_a_sweep(lookup, name):
        return lookup.sweep(name)
    job = lookup.find_by_id(word) or lookup.find_by_name(word)
    if not is_a_sweep(lookup, word):
        return job or lookup.find(typed)  # which says why there is none
    sweep = lookup.sweep(word)
    left = [one for one in (job, sweep) if one and one.state != DONE]
    if not job or not left:
        return job or sweep
    if len(left) == 1 and not left[0].is_over:
        return left[0]
    raise BadRequest(
        f"{quoted(word)} is both a job and a sweep",
        f"write {job.id} for the job, or {part_name(word)} for the sweep",
    )


def find_sweep_to_await(lookup: JobLookup, typed: str) -> FoundJob:
    """One of the user's sweeps, by `NAME` or `USER/NAME`."""
    user, _, name = parse_label(typed).rpartition("/")
    if user not in ("", current_user(), "sweep"):
        raise AdmitError(f"sweep {quoted(name)} would be {user}'s", "name a sweep of yours")
    if not is_a_sweep(lookup, name):
        if lookup.machine.has_redis:
            lookup.store.epoch()  # in an outage, that is the cause
        raise AdmitError(f"you have no sweep {quoted(name)}", "see `admit results`")
    return lookup.sweep(name)


def dependency_on(found: FoundJob, must_succeed: bool) -> Dependency:
    if name := sweep_in(found.id):
        return Dependency(wait_id(name), (), must_succeed)
    return Dependency(found.id, found.hosts, must_succeed)


def is_a_sweep(lookup: JobLookup, name: str) -> bool:
    """Whether the user has a sweep so named. In an outage, only this disk can tell."""
    from admit.sweep.saved import SavedSweep
    from admit.sweep.status import read_sweep

    if not name or "/" in name:
        return False
    try:
        if read_sweep(lookup.machine, current_user(), name):
            return True
    except StoreDown:
        return bool(SavedSweep(lookup.machine.settings, name).header())
    # Redis may have lost a sweep that has yet to begin, but its parts are on their hosts' disks.
    has_files = SavedSweep(lookup.machine.settings, name).header()
    return bool(has_files and lookup.unfinished_parts(name))
