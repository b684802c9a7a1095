"""With no Redis, the ticket of a sweep's latest submission on this host, beside its journal.

`admit cancel --sweep` deletes it. That stops a part which has posted no notice to be found by.
"""

import contextlib
from pathlib import Path

from admit.errors import StateAway
from admit.model.sweep import Ticket
from admit.settings import Settings
from admit.sweep.state.journal import journal_path
from admit.util import records
from admit.util.files import inside, open_in, write_private


def keep_ticket(settings: Settings, name: str, ticket: Ticket) -> None:
    write_private(_path(settings, name), records.to_text(ticket))


def is_valid(settings: Settings, name: str, ticket: Ticket) -> bool:
    path = _path(settings, name)
    with contextlib.suppress(StateAway), inside(path.parent) as folder:
        if not (file := open_in(folder, path.name)):
            return False
        with file:
            return records.from_text(Ticket, file.read()) == ticket
    return True  # a fault of the disk is no cancel


def void_tickets(settings: Settings, name: str) -> None:
    _path(settings, name).unlink(missing_ok=True)


def _path(settings: Settings, name: str) -> Path:
    return journal_path(settings, name).with_suffix(".ticket")
