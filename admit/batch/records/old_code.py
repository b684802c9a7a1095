"""Deleting old snapshots, for the commands that take one and start no runner to do that."""

import contextlib

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.snapshot.store import CodeStore


def tidy_code(machine: Machine) -> None:
    """It never raises, since the next day's command tries again."""

    def in_use() -> set[str]:
        from admit.batch.records.tidy import versions_in_use  # slow to load, and seldom needed

        return versions_in_use(machine)

    with contextlib.suppress(AdmitError, OSError):
        CodeStore(machine.settings).tidy_if_due(in_use)
