"""The user's sweeps, as `admit results` lists them. The field names are the keys of its JSON."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from admit.errors import AdmitError, StoreDown
from admit.machine.machine import Machine
from admit.model.sweep import Counts
from admit.settings import Settings
from admit.sweep.results import from_journals
from admit.sweep.saved import SavedSweep, with_text
from admit.sweep.state.journal import read_header, sweep_files, sweep_folder
from admit.sweep.status import SweepStatus, read_sweep
from admit.util.portable_text import native
from admit.util.users import current_user

_MOST_FROM_REDIS = 1000
_ANY_AGE = 10 * 365 * 86400


@dataclass(frozen=True)
class ListedSweep:
    name: str
    state: str
    total: int
    counts: Counts
    last_run_at: float
    folder: str | None
    command: str | None
    """What defines its trials. None, like `folder`, if this machine has no copy."""


def list_sweeps(machine: Machine) -> list[ListedSweep]:
    """Those with a journal on this disk, and those that Redis has, the latest last."""
    times, asks_redis = dict(_journalled(machine.settings)), machine.has_redis
    if asks_redis:
        from admit.store.sweeps import recent_sweeps

        try:
            pools = recent_sweeps(machine.connection, _ANY_AGE, _MOST_FROM_REDIS)
            times |= {one.name: one.heard_at for one in pools if one.user == current_user()}
        except StoreDown as outage:
            machine.say(f"{outage}; showing only what the journals on this disk have")
            asks_redis = False
    listed = []
    for name in sorted(times, key=times.__getitem__):
        can_be_read = asks_redis or not machine.has_redis
        sweep = read_sweep(machine, current_user(), name) if can_be_read else None
        if sweep := sweep or from_journals(machine, name):
            listed.append(_listed(machine.settings, sweep, times[name]))
    return listed


def _listed(settings: Settings, sweep: SweepStatus, last_run_at: float) -> ListedSweep:
    files = SavedSweep(settings, sweep.name)
    folder = command = None
    if (header := files.header()) and header.digest == sweep.digest:
        command = shlex.join(with_text(header.source, native).words())
        folder = native(files.run().folder or "") or None
    return ListedSweep(
        sweep.name, sweep.state, sweep.total, sweep.counts, last_run_at, folder, command
    )


def _journalled(settings: Settings) -> Iterator[tuple[str, float]]:
    """The name and the time of each journal of this user and namespace, the oldest first."""
    found = []
    for path in sweep_files(settings, "*.jsonl"):
        with contextlib.suppress(OSError, AdmitError), path.open("rb") as file:
            header = read_header(file)
            if header and sweep_folder(settings, header[1].name) == path.parent:
                found.append((os.fstat(file.fileno()).st_mtime, header[1].name))
    return ((name, moment) for moment, name in sorted(found))
