"""The counts of a sweep that has no Redis, as `ID.sweep` in the claim folder.

Its journal is private, and this is how the exporter and `admit cancel` find it.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from admit.claims import claim_file
from admit.claims.folder import ClaimFolder
from admit.model.claim import ID_PATTERN
from admit.model.sweep import FORMAT, Counts, count_states
from admit.util import records
from admit.util.records import observed
from admit.util.users import current_user, user_name

LINGER_SECONDS = 900.0
"""How long a sweep is still shown after the last word from it."""
_ALIVE_SECONDS = 8.0


@dataclass(frozen=True)
class Notice:
    """One run's counts, as others read them from the claim folder."""

    id: str
    name: str
    total: int
    running: int = 0
    done: int = 0
    failed: int = 0
    left: bool = False
    cancelled: bool = False
    user: str = observed("")
    silent_seconds: float = observed(0.0)

    @property
    def counts(self) -> Counts:
        return count_states(self.total, self.running, self.done, self.failed)

    @property
    def alive(self) -> bool:
        return not self.left and self.silent_seconds < _ALIVE_SECONDS


def post_notice(folder: ClaimFolder, notice: Notice) -> None:
    """Write or replace a sweep's notice. It is only for show, so a failure is ignored."""
    draft = f"{folder.path}/{notice.id}.{os.urandom(4).hex()}.draft"
    try:
        with open(draft, "x") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(records.dumps({"format": FORMAT, **records.to_record(notice)}))
        os.replace(draft, f"{folder.path}/{notice.id}.sweep")
    except OSError:
        claim_file.remove(draft)


def read_notices(folder: ClaimFolder) -> list[Notice]:
    """The notices in the folder, the latest first. Any user may have written them."""
    return sorted(_read_all(folder), key=lambda notice: notice.silent_seconds)


def remove_old_notices(folder: ClaimFolder, name: str) -> None:
    """Remove this user's notices that are too old to show, or are of this sweep's earlier runs."""
    for notice in _read_all(folder):
        obsolete = notice.name == name or notice.silent_seconds > LINGER_SECONDS
        if obsolete and notice.user == current_user():
            claim_file.remove(f"{folder.path}/{notice.id}.sweep")


def _read_all(folder: ClaimFolder) -> Iterator[Notice]:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder.path):
            if re.fullmatch(rf"{ID_PATTERN}\.sweep", name) and (notice := _read(folder, name)):
                yield notice


def _read(folder: ClaimFolder, name: str) -> Notice | None:
    try:
        with claim_file.opened(f"{folder.path}/{name}") as (descriptor, status):
            record = records.loads(os.read(descriptor, claim_file.MAX_BYTES))
        notice = records.from_record(Notice, record)
    except (OSError, ValueError):
        return None
    if record.get("format") != FORMAT or name != f"{notice.id}.sweep":
        return None
    silence = max(time.time() - status.st_mtime, 0)
    return replace(notice, user=user_name(status.st_uid), silent_seconds=silence)
