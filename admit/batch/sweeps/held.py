"""Submitted sweeps that wait for `--after` or `--begin`. Each part is held as any job is."""

import contextlib
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from admit.batch.commands.cancel import cancel_jobs
from admit.batch.commands.dependencies import dependencies
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.sweep_standing import as_shown
from admit.errors import AdmitError, BadRequest
from admit.machine.machine import Machine
from admit.model.code import some_of
from admit.model.job import Dependency, JobRecord, part_name
from admit.sweep.cancel import cancel_sweep
from admit.sweep.status import find_sweep
from admit.util.moments import Begin, format_in_full
from admit.util.text import quoted
from admit.util.users import current_user


@dataclass(frozen=True)
class Precondition:
    """What a sweep waits for."""

    after: tuple[Dependency, ...] = ()
    was_after: tuple[str, ...] = ()
    begin: Begin | None = None

    @property
    def holds(self) -> bool:
        return bool(self.after or (self.begin and self.begin.at > time.time()))

    @property
    def flags(self) -> dict[str, list[str]]:
        """The options by which `--resume` waits for the same work, whatever has its names then."""
        after = [*self.was_after, *(d.id for d in self.after if d.must_succeed)]
        after_any = [d.id for d in self.after if not d.must_succeed]
        lists = {"after": after, "after_any": after_any}
        return {key: list(map(as_shown, ids)) for key, ids in lists.items() if ids}

    def __str__(self) -> str:
        names = [as_shown(dependency.id) for dependency in self.after]
        words = [f"after {some_of(names)}"] * bool(names)
        if self.begin and self.begin.at > time.time():
            words.append(f"not before {format_in_full(self.begin.at)}")
        return ", ".join(words)

    def on(self, part: JobRecord) -> JobRecord:
        at, delay = self.begin or (None, None)
        part = replace(part, after=self.after, was_after=self.was_after)
        return replace(part, begin_at=at, begin_delay=delay)


def precondition_of(
    machine: Machine,
    name: str,
    after: Sequence[str],
    after_any: Sequence[str],
    begin: Begin | None,
    remembered: Collection[str] = (),
) -> Precondition:
    """Of the `remembered` words, any that is long forgotten is left out, as a retry does."""
    if remembered:
        known = JobLookup(machine).read([word for word in remembered if "/" not in word])
        gone = {word for word in remembered if "/" not in word} - known.keys()
        after, after_any = ([w for w in words if w not in gone] for words in (after, after_any))
    found = Precondition(*dependencies(machine, after, after_any), begin)
    if any(part_name(name) in words for words in found.flags.values()):
        raise BadRequest(f"sweep {quoted(name)} would wait for itself", "name other work")
    return found


def passed_on(lookup: JobLookup, ids: Sequence[str]) -> tuple[str, ...] | None:
    """The files that this work may have written. None unless all of it is known to be over."""
    found = lookup.read(ids, tolerate_outage=True).values()
    if sum(job.is_over for job in found) < len(ids):
        return None
    return tuple(sorted({name for job in found if job.attempt for name in job.attempt.passes_on}))


def cancel_held_parts(
    lookup: JobLookup, name: str, is_meant: Callable[[FoundJob], bool] = lambda part: True
) -> int:
    """Cancel a sweep's parts that have never started, and return how many.

    Such a part has not joined its sweep, so it would hear of a cancel only when its wait was over.
    """
    parts = [part for part in lookup.unfinished_parts(name) if not part.has_run and is_meant(part)]
    with contextlib.suppress(AdmitError):  # its ticket is void in any case
        return len(cancel_jobs(lookup, parts, force=False)) if parts else 0
    return 0


def cancel_whole_sweep(lookup: JobLookup, typed: str, force: bool) -> str:
    """`cancel_sweep`, which also takes the user's own held parts out of the queue."""
    sweep, said = find_sweep(lookup.machine, typed), cancel_sweep(lookup.machine, typed, force)
    if sweep.user != current_user() or not cancel_held_parts(lookup, sweep.name):
        return said
    is_heard = any(host.active for host in sweep.hosts)
    return said if is_heard else f"cancelled sweep {quoted(sweep.name)}, which was waiting to begin"
