"""When and where a sweep finished, for someone who has run it again in vain."""

import contextlib
import time

from admit.errors import StoreError
from admit.machine.machine import Machine
from admit.sweep.saved import SavedSweep
from admit.sweep.status import read_sweep
from admit.util.portable_text import native
from admit.util.users import current_user


def how_it_finished(machine: Machine, name: str) -> str:
    """As in `it finished on 2026-01-31 at 09:00 in /data/run`, or as much of that as is known."""
    words, host = "it finished", None
    with contextlib.suppress(StoreError):
        sweep = read_sweep(machine, current_user(), name, every_trial=True)
        if ends := [(t.ended_at, t.host) for t in (sweep.trials if sweep else ()) if t.ended_at]:
            moment, host = max(ends)
            words += time.strftime(" on %Y-%m-%d at %H:%M", time.localtime(moment))
    if folder := SavedSweep(machine.settings, name).run().folder:
        return f"{words} in {native(folder)}"
    return f"{words} on {host}" if host else words
