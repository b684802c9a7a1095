"""The pool's rules as the host remembers them, in a notice `KEY.rules` by whoever last saw them.

So they hold in an outage, and for a user who has no `redis_url`, or another pool's. The notice is
in the claim folder, which containers share, and in the lasting folder, which outlasts a reboot.
"""

import contextlib
import os
import time
from dataclasses import replace

from admit.claims import notices
from admit.claims.folder import ClaimFolder
from admit.claims.standings import own_key
from admit.model.policy import Policy
from admit.settings import Settings
from admit.util.data import Frozen
from admit.util.files import make_shared_folder
from admit.util.records import observed

_KIND = "rules"
FORGOTTEN_AFTER = 30 * 86400.0
"""Rules that nobody has seen in Redis for this long are of a pool that the host has left."""
_CONFIRMED_EVERY = 86400.0
_READ_EVERY = 2.0


class PoolRules(Frozen):
    """The field names are JSON keys."""

    id: str = ""
    pool: str = ""
    """See `Machine.pool`."""
    founded_at: float = 0.0
    """When the pool's history begins."""
    values: tuple[tuple[str, ...], ...] = ()
    """The items of `Policy.values`."""
    user: str = ""
    machine: str = ""
    """The machine's own name, if that has owners. A container on it has another."""
    silent_seconds: float = observed(0.0)
    own_name: str = observed("")
    """The reader's setting `host`."""

    @property
    def policy(self) -> Policy:
        return self.here(Policy({item[0]: item[1] for item in self.values if len(item) == 2}))

    def here(self, policy: Policy) -> Policy:
        """The policy on this host: under whichever of its names has owners, so none lifts them."""
        names = self.own_name, os.uname().nodename, self.machine
        owned = (policy.on(name) for name in names if name and policy.on(name).owners)
        return next(owned, policy) if policy.hosts else policy

    def is_of(self, pool: str, policy: Policy) -> bool:
        """Whether they are that pool's. It may have moved, or its address be spelt another way."""
        return pool == self.pool or not set(policy.admins).isdisjoint(self.policy.admins)


class RememberedRules:
    """Reads and writes those notices. It is safe from any thread."""

    def __init__(self, settings: Settings) -> None:
        self._host, self._lasting = settings.host, settings.lasting_folder
        self._folders = ClaimFolder(settings.lock_dir), ClaimFolder(self._lasting)
        self._last_read = -_READ_EVERY, PoolRules(own_name=self._host)

    def latest(self) -> PoolRules:
        """A process keeps what it has seen, in case the folder is full or has been emptied."""
        read_at, known = self._last_read
        if time.monotonic() - read_at >= _READ_EVERY:
            found = (r for f in self._folders for r in notices.read_all(f, _KIND, PoolRules))
            recent = (r for r in found if r.silent_seconds < FORGOTTEN_AFTER)
            known = min(recent, key=lambda rules: rules.silent_seconds, default=known)
            known = replace(known, own_name=self._host)
            self._last_read = time.monotonic(), known
        return known

    def are_current(self, policy: Policy) -> bool:
        known = self.latest()
        is_recent = not known.values or known.silent_seconds < _CONFIRMED_EVERY
        return is_recent and known.policy.values == policy.values

    def remember(self, pool: str, founded_at: float, policy: Policy) -> None:
        names = os.uname().nodename, self.latest().machine
        machine = next((name for name in names if name and policy.on(name).owners), "")
        values = tuple(sorted(policy.values.items()))
        rules = PoolRules(own_key(), pool, founded_at, values, machine=machine, own_name=self._host)
        with contextlib.suppress(OSError):
            make_shared_folder(self._lasting)
        for folder in self._folders:
            notices.post(folder, _KIND, rules)
        self._last_read = time.monotonic(), rules
