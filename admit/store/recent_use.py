"""Each user's recent use across the pool. The scripts keep it: see `lua/prelude/`."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from admit.model.policy import Policy
from admit.model.standing import Standing
from admit.store.connection import Connection


def read_standing(connection: Connection, user: str) -> Standing:
    return parse_standing(user, connection.run("standing", connection.keys.account(user), user))


def read_standings(
    connection: Connection, policy: Policy, users: Sequence[str] | None = None
) -> dict[str, Standing]:
    """By user, for those of these users who have held a lease in the pool, or for all who have."""
    key = connection.keys.recent_use
    if users is None:
        entries = connection.call("HGETALL", key)
    elif users:
        entries = dict(zip(users, connection.call("HMGET", key, *users), strict=True))
    else:
        return {}
    found, now = {}, connection.now()
    for user, text in entries.items():
        with contextlib.suppress(ValueError):
            value, rate, milliseconds = map(float, (text or "").split())
            found[user] = _as_of_now(user, value, rate, now - milliseconds / 1000, policy)
    return found


def parse_standing(user: str, reply: Sequence[str | None]) -> Standing:
    """From what the scripts' function `standing` returns."""
    fields = "half_life", "weight", f"weight:{user}", "promote_after", f"promote_after:{user}"
    policy = Policy({key: text for key, text in zip(fields, reply[3:], strict=True) if text})
    value, rate, age = (float(text or 0) for text in reply[:3])
    return _as_of_now(user, value, rate, age / 1000, policy)


def _as_of_now(user: str, value: float, rate: float, age: float, policy: Policy) -> Standing:
    """The figures on this host's clock. Junk counts as no use."""
    value, rate = (number if 0 <= number < 2**52 else 0.0 for number in (value, rate))
    stored = policy.under_its_rules(user, Standing(value, rate))
    return replace(stored, gpu_seconds=stored.use_at(age), at=time.time())
