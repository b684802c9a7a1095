"""With no Redis, the notices by which `admit forget` has this host's exporter tell Prometheus."""

import time
from dataclasses import dataclass

from admit.claims import notices
from admit.claims.folder import ClaimFolder
from admit.errors import ConfigError
from admit.util.ids import new_id
from admit.util.records import observed

_KIND = "forgotten"
_KEPT_SECONDS = 7 * 86400
_MOST_HOSTS = 100


@dataclass(frozen=True)
class _Notice:
    id: str
    host: str
    user: str = ""
    silent_seconds: float = observed(0.0)


def note_forgotten(folder: ClaimFolder, host: str) -> None:
    notice = _Notice(new_id(), host)
    notices.post(folder, _KIND, notice)
    posted = notices.read_all(folder, _KIND, _Notice)
    if all(other.id != notice.id for other in posted):
        raise ConfigError(f"can't write to {folder.path}", "check its permissions and free space")
    for old in posted:
        if old.silent_seconds > _KEPT_SECONDS:
            notices.remove(folder, _KIND, old.id)


def read_forgotten(folder: ClaimFolder) -> dict[str, float]:
    """By name, when each of the latest hosts was forgotten, for a week."""
    latest, now = notices.read_all(folder, _KIND, _Notice)[:_MOST_HOSTS], time.time()
    return {
        notice.host: round(now - notice.silent_seconds)
        for notice in reversed(latest)
        if notice.silent_seconds <= _KEPT_SECONDS
    }
