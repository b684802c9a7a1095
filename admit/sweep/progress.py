"""The counts of every sweep that is running, or was a short while ago."""

from admit.machine.machine import Machine
from admit.model.sweep import PENDING, SweepProgress
from admit.sweep.state.notice import LINGER_SECONDS, read_notices

MOST_SWEEPS = 200


def active_sweeps(machine: Machine) -> list[SweepProgress]:
    """The pool's sweeps, and those on this host without Redis. Raises StoreError in an outage."""
    found: dict[tuple[str, str], SweepProgress] = {}
    if machine.has_redis:
        from admit.store.sweeps import recent_sweeps

        recent = recent_sweeps(machine.connection, LINGER_SECONDS, MOST_SWEEPS)
        found = {(sweep.user, sweep.name): sweep for sweep in recent}
    for notice in read_notices(machine.folder)[:MOST_SWEEPS]:
        if notice.silent_seconds < LINGER_SECONDS:
            by_host = {machine.settings.host: notice.counts | {PENDING: 0}}
            progress = SweepProgress(notice.user, notice.name, notice.counts, by_host)
            found.setdefault((notice.user, notice.name), progress)
    return [found[key] for key in sorted(found)]
