"""The counts of a sweep that has no Redis, as `ID.sweep` in the claim folder.

Its journal is private, and this is how the exporter and `admit cancel` find it.
"""

from dataclasses import dataclass

from admit.claims import notices
from admit.claims.folder import ClaimFolder
from admit.model.sweep import Counts, count_states
from admit.util.records import observed
from admit.util.users import current_user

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
    notices.post(folder, notices.SWEEP, notice)


def read_notices(folder: ClaimFolder) -> list[Notice]:
    return notices.read_all(folder, notices.SWEEP, Notice)


def notice_of(folder: ClaimFolder, user: str, name: str) -> Notice | None:
    return next((n for n in read_notices(folder) if (n.user, n.name) == (user, name)), None)


def remove_old_notices(folder: ClaimFolder, name: str) -> None:
    """Remove this user's notices that are too old to show, or are of this sweep's earlier runs."""
    for notice in read_notices(folder):
        obsolete = notice.name == name or notice.silent_seconds > LINGER_SECONDS
        if obsolete and notice.user == current_user():
            notices.remove(folder, notices.SWEEP, notice.id)
