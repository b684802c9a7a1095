"""Reading the claims of the whole pool, and recording what people do to it."""

import json
from collections.abc import Iterator, Sequence

from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.model.readings import Registered
from admit.store.connection import Connection
from admit.store.leases import parse_claims
from admit.util import records
from admit.util.ids import new_id
from admit.util.users import current_user

_PAGE = 1000


class Registry:
    """The pool's claims, policy and drains. It keeps no state, so any thread may use it."""

    def __init__(self, connection: Connection) -> None:
        self._redis = connection
        self._keys = connection.keys

    def find(self, ids: Sequence[str]) -> dict[str, Registered]:
        """Those of these claims that have not lapsed."""
        if not ids:
            return {}
        found = self._redis.run("find", [self._keys.claims, self._keys.deadlines], *ids)
        return {entry.claim.id: entry for entry in _registered(found)}

    def everything(self, beginning: str = "") -> Iterator[Registered]:
        """Every live holder and waiter whose id begins so, in pages that don't hold Redis up."""
        wanted = [self._keys.claims, self._keys.deadlines]
        cursor, seen = "0", set[str]()
        while True:
            cursor, found = self._redis.run("scan", wanted, cursor, f"{beginning}*", _PAGE)
            for entry in _registered(found):
                if entry.claim.id not in seen:  # a scan can repeat itself
                    seen.add(entry.claim.id)
                    yield entry
            if cursor == "0":
                return

    def policy(self) -> Policy:
        return Policy(self._redis.call("HGETALL", self._keys.policy))

    def set_policy(self, field: str, value: str | None, detail: str) -> None:
        self._record(event("policy", detail), self._keys.policy, field, value or "")

    def claim_admins(self) -> bool:
        """Make this user the only admin, if the pool has none. Returns whether it did."""
        if is_first := self._redis.call("HSETNX", self._keys.policy, "admins", current_user()):
            self.record("policy", f"admins is now {current_user()}")
        return bool(is_first)

    def cancel(self, claim: Claim) -> None:
        """Ask for a claim on any host to end. Its holder hears when it next renews."""
        act = event("cancel", f"{claim.id} of {claim.who} on {claim.host}")
        self._record(act, self._keys.cancels, claim.id, current_user())

    def record(self, action: str, detail: str) -> None:
        """Add something that this user did to the history."""
        self._record(event(action, detail), self._keys.history)

    def _record(self, act: str, key: str, *change: str) -> None:
        wanted = [self._keys.history, self._keys.released(new_id()), key, self._keys.policy]
        self._redis.run("act", wanted, act, *change)

    def drains(self, host: str) -> list[Claim]:
        return list(parse_claims(self._redis.call("HVALS", self._keys.drains(host))))

    def drain(self, drain: Claim) -> bool:
        """Store a drain. Returns False, and stores nothing, if someone has ended it."""
        act = event("drain", _what_and_why(drain, drain.reason), drain.user)
        record = records.dumps(drain.to_record())
        return bool(self._redis.run("drain", self._drain_keys(drain), drain.id, record, act))

    def undrain(self, drain: Claim, user: str, reason: str | None = None) -> None:
        act = event("undrain", _what_and_why(drain, reason), user)
        self._redis.run("undrain", self._drain_keys(drain), drain.id, act)

    def _drain_keys(self, drain: Claim) -> list[str]:
        keys = self._keys
        return [keys.drains(drain.host), keys.undrained, keys.history, keys.policy]


def _registered(found: str) -> Iterator[Registered]:
    for text, milliseconds in json.loads(found):
        for claim in parse_claims([text]):
            yield Registered(claim, milliseconds / 1000)


def _what_and_why(drain: Claim, reason: str | None) -> str:
    return " ".join((drain.host, *(drain.request.devices or ()))) + f": {reason}" * bool(reason)


def event(action: str, detail: str, user: str | None = None) -> str:
    return records.dumps(
        {"format": 1, "action": action, "user": user or current_user(), "detail": detail}
    )
