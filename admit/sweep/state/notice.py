"""The counts of a sweep that has no Redis, as `ID.sweep` in the claim folder.

Its journal is private, and this is how the exporter and `admit cancel` find it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from admit.claims import notices
from admit.claims.folder import ClaimFolder
from admit.model.sweep import (
    DONE,
    FAILED,
    RUNNING,
    Counts,
    TrialAttempt,
    TrialFailure,
    count_states,
    first_failures,
)
from admit.util.records import observed
from admit.util.users import current_user

LINGER_SECONDS = 900.0
"""How long a sweep is still shown after the last word from it."""
LONG_LINGER_SECONDS = 86400.0
"""The same for one that is held, or has given up, perhaps in the night."""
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
    gave_up: tuple[TrialFailure, ...] = ()
    """The failures after which it has taken no more trials."""
    failures: tuple[TrialFailure, ...] = ()
    """Its first failed trials."""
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


def recount_notice(folder: ClaimFolder, name: str, attempts: Sequence[TrialAttempt]) -> None:
    """Bring a killed run's notice up to date, from each trial's latest attempt."""
    if notice := notice_of(folder, current_user(), name):
        states = [attempt.state for attempt in attempts]
        running, done, failed = map(states.count, (RUNNING, DONE, FAILED))
        failures = first_failures(attempt for attempt in attempts if attempt.state == FAILED)
        now = replace(notice, running=running, done=done, failed=failed, failures=failures)
        post_notice(folder, replace(now, left=True))


def remove_old_notices(folder: ClaimFolder, name: str) -> None:
    """Remove this user's notices that are too old to show, or are of this sweep's earlier runs."""
    for notice in read_notices(folder):
        lingers = LONG_LINGER_SECONDS if notice.gave_up else LINGER_SECONDS
        obsolete = notice.name == name or notice.silent_seconds > lingers
        if obsolete and notice.user == current_user():
            notices.remove(folder, notices.SWEEP, notice.id)
