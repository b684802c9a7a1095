"""The passwords that `admit server` has had, each with the time until which it works."""

from dataclasses import dataclass, field
from pathlib import Path

from admit.util import records
from admit.util.files import read_small_text, write_private

_FILE = "old-passwords.json"
_MOST_KEPT = 100


@dataclass(frozen=True)
class OldPassword:
    """It is kept after its end, to know the pool's URL on a host that has missed a change."""

    password: str = field(repr=False)
    until: float | None = None
    """None once Redis has been told to refuse it."""

    def works_at(self, now: float) -> bool:
        return self.until is not None and now < self.until

    def is_overdue(self, now: float) -> bool:
        return self.until is not None and now >= self.until


@dataclass(frozen=True)
class _Stored:
    passwords: tuple[OldPassword, ...] = ()


def read_old_passwords(folder: Path) -> list[OldPassword]:
    """Those of the server with this folder, the latest last."""
    stored = records.from_text(_Stored, read_small_text(folder / _FILE))
    return list(stored.passwords) if stored else []


def write_old_passwords(folder: Path, passwords: list[OldPassword]) -> None:
    stored = _Stored(tuple(passwords[-_MOST_KEPT:]))
    write_private(folder / _FILE, records.to_text(stored, format=1))
