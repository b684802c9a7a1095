"""`admit diff`: finding the code that an id or a name stands for, and the present code there."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from admit.batch.commands.retrying import addresses_of, as_submitted
from admit.batch.hosts.code_transfer import fetch_code
from admit.batch.records.lookup import JobLookup, NoSuchJob
from admit.batch.sweeps.gathering import fetch_sweeps_code
from admit.errors import AdmitError
from admit.model.code import Code
from admit.snapshot.invocation import scripts_named_by
from admit.snapshot.patch import patch_between
from admit.snapshot.store import CodeStore, Files
from admit.snapshot.taking import take_snapshot
from admit.sweep.continuity import scripts_of
from admit.sweep.saved import SavedSweep
from admit.sweep.state.kept import Kept
from admit.sweep.status import read_sweep
from admit.util.portable_text import native
from admit.util.text import quoted
from admit.util.users import current_user

_SHORTEST_VERSION = 8


class _Found(NamedTuple):
    version: str
    folder: str = "."
    scripts: tuple[str, ...] = ()
    data: tuple[str, ...] = ()


def diff(lookup: JobLookup, old: str, new: str | None) -> Iterator[bytes]:
    settings, first = lookup.machine.settings, _find(lookup, old)
    store = CodeStore(settings)
    before: Files = store.files(first.version)
    if new is not None:
        return patch_between(store, before, store.files(_find(lookup, new).version))
    if not os.path.isdir(first.folder):
        raise AdmitError(f"there is no folder {quoted(first.folder)} here", "name a second job")
    present = take_snapshot(settings, first.folder, first.scripts, first.data)
    return patch_between(store, before, store.files(present.code.id))


def _find(lookup: JobLookup, typed: str) -> _Found:
    """A job's id comes first, then a sweep's name, a job's name, and the id of a version."""
    job = lookup.find_by_id(typed)
    if not job and (found := _of_sweep(lookup, typed.strip())):
        return found
    if job := job or lookup.find_by_name(typed):
        record, _ = as_submitted(lookup, lookup.find_own(job.id), "diff")
        if not record.snapshot:
            raise _has_none(job.id)
        fetch_code(lookup.machine.settings, record.snapshot.code.id, addresses_of(lookup, job))
        folder, words = native(record.folder), list(map(native, record.command))
        return _Found(
            record.snapshot.code.id, folder, (*scripts_named_by(words, folder, os.environ),)
        )
    versions = CodeStore(lookup.machine.settings).path.glob("versions/*")
    begun = [path.name for path in versions if path.name.startswith(typed.strip().lower())]
    if len(begun) == 1 and len(typed.strip()) >= _SHORTEST_VERSION:
        return _Found(begun[0])
    raise NoSuchJob(
        f"you have no job, sweep or code {quoted(typed)}", "see `admit jobs` or `admit results`"
    )


def _of_sweep(lookup: JobLookup, name: str) -> _Found | None:
    machine = lookup.machine
    files, kept = SavedSweep(machine.settings, name), Kept(machine.settings, name).snapshot()
    sweep, saved = read_sweep(machine, current_user(), name), files.definition()
    if not sweep and not saved:
        return None
    code: Code | None = kept.snapshot.code if kept else None
    if machine.has_redis:
        from admit.store.sweeps import SweepStore

        shared = SweepStore(machine.connection, current_user(), name).code()
        code = shared.code if shared else code
    if not code:
        raise _has_none(f"sweep {quoted(name)}")
    fetch_sweeps_code(machine, code.id, [host.host for host in (sweep.hosts if sweep else ())])
    folder = native(files.run().folder or ".")
    return _Found(code.id, folder, *(scripts_of(saved.definition, folder) if saved else ()))


def _has_none(what: str) -> AdmitError:
    return AdmitError(f"{what} has no snapshot of its code", "it was submitted with --live")
