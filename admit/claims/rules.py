"""The pool's rules as the host remembers them, in a notice `KEY.rules` by whoever last saw them.

So they hold in an outage, and for a user who has no `redis_url`, or another pool's.
"""

import time
from dataclasses import dataclass

from admit.claims import notices
from admit.claims.folder import ClaimFolder
from admit.claims.standings import own_key
from admit.model.policy import Policy
from admit.util.records import observed

_KIND = "rules"
FORGOTTEN_AFTER = 30 * 86400.0
"""Rules that nobody has seen in Redis for this long are of a pool that the host has left."""
_CONFIRMED_EVERY = 86400.0
_READ_EVERY = 2.0


@dataclass(frozen=True)
class PoolRules:
    """The field names are JSON keys."""

    id: str = ""
    pool: str = ""
    """See `Machine.pool`."""
    founded_at: float = 0.0
    """When the pool's history begins."""
    values: tuple[tuple[str, ...], ...] = ()
    """The items of `Policy.values`."""
    user: str = ""
    silent_seconds: float = observed(0.0)

    @property
    def policy(self) -> Policy:
        return Policy({item[0]: item[1] for item in self.values if len(item) == 2})

    def is_of(self, pool: str, policy: Policy) -> bool:
        """Whether they are that pool's. It may have moved, or its address be spelt another way."""
        return pool == self.pool or not set(policy.admins).isdisjoint(self.policy.admins)


class RememberedRules:
    """Reads and writes those notices. It is safe from any thread."""

    def __init__(self, folder: ClaimFolder) -> None:
        self._folder = folder
        self._last_read = -_READ_EVERY, PoolRules()

    def latest(self) -> PoolRules:
        """A process keeps what it has seen, in case the folder is full or has been emptied."""
        read_at, known = self._last_read
        if time.monotonic() - read_at >= _READ_EVERY:
            found = notices.read_all(self._folder, _KIND, PoolRules)
            known = next((r for r in found if r.silent_seconds < FORGOTTEN_AFTER), known)
            self._last_read = time.monotonic(), known
        return known

    def are_current(self, policy: Policy) -> bool:
        known = self.latest()
        is_recent = not known.values or known.silent_seconds < _CONFIRMED_EVERY
        return is_recent and known.policy.values == policy.values

    def remember(self, pool: str, founded_at: float, policy: Policy) -> None:
        rules = PoolRules(own_key(), pool, founded_at, tuple(sorted(policy.values.items())))
        notices.post(self._folder, _KIND, rules)
        self._last_read = time.monotonic(), rules
