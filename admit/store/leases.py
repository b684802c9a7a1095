"""Leases and waiters in Redis. Each method is one script; see `lua/` for their contracts."""

import contextlib
import json
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from admit.errors import StoreDown
from admit.model.claim import Claim, Processes
from admit.model.policy import Policy, QuotaKeeper
from admit.model.request import Request
from admit.model.timings import CONTEST_SECONDS
from admit.store.connection import Argument, Connection
from admit.util import records

_MOST_EXPIRIES_AT_ONCE = 100


@dataclass
class RedisView:
    """What Redis adds to a scan of the claim folder."""

    claims: list[Claim] = field(default_factory=list)
    """On the same devices, and not known to the caller."""
    missing: Collection[str] = ()
    """Known ids that Redis doesn't have."""
    cancelled: Collection[str] = ()
    policy: Policy = field(default_factory=Policy)
    drains: list[Claim] = field(default_factory=list)
    now: float = 0.0
    """On Redis's clock."""
    standing: Sequence[str | None] = ()
    """That of the first of the users asked about, for `recent_use.parse_standing`."""
    rules: str = ""
    """A digest of the policy and the drains, for `Leases.commit`."""
    calendar_stamp: str = ""
    has_due_steps: bool = False
    """Of bookings; see `calendar.py`."""


class Renewal(NamedTuple):
    devices_lost: int
    cancelled_by: str


class Leases:
    """Takes, renews and ends leases. It keeps no state, so any thread may use it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._keys = connection.keys

    def look(
        self, host: str, uuids: tuple[str, ...], known: Iterable[str], users: Sequence[str]
    ) -> RedisView:
        """Read all that a plan needs of these devices, less the claims whose ids are `known`."""
        keys = self._keys
        caller = users[0] if users else ""
        wanted = [*keys.account(caller), keys.claims, keys.cancels, keys.drains(host)]
        wanted += [keys.quota_keepers, keys.calendar_stamp, keys.calendar_steps]
        wanted += [*map(keys.usage, users), *keys.per_device(uuids)]
        # Lua's JSON has {} for an empty list. Iterating over it gives nothing just the same.
        view = json.loads(self.connection.run("look", wanted, caller, len(users), *known))
        claims = list(parse_claims((view["records"] or {}).values()))
        for number, token in (view["tokens"] or {}).items():
            uuid = uuids[int(number)]
            if not any(claim.covers(uuid) for claim in claims):  # its record is missing or junk
                claims.append(Claim.of_unknown_holder(token, uuid))
        flat = list(view["policy"])
        values = dict(zip(flat[::2], flat[1::2], strict=True))
        keepers = {
            claim.user: QuotaKeeper(claim.wait.keeps_quota, claim.request.priority, claim.folder)
            for claim in parse_claims(view.get("keepers", ()))
        }
        policy = Policy(values, dict(zip(users, view["usage"], strict=False)), keepers)
        drains = list(parse_claims(view["drains"]))
        now, standing = view["now"] / 1000, view.get("standing", ())
        missing, cancelled, rules = view["missing"], view["cancelled"], view["rules"]
        calendar = view["stamp"], bool(view["due"])
        return RedisView(
            claims, missing, cancelled, policy, drains, now, standing, rules, *calendar
        )

    def commit(
        self,
        claim: Claim,
        capacities: Sequence[int],
        on_refusal: Callable[[str], None] = lambda uuid: None,
        presumed_rules: str | None = None,
        calendar_stamp: str | None = None,
    ) -> bool:
        """Lease all the claim's devices or none. `on_refusal` gets the UUID of one in the way.

        Given the `rules` of an earlier look, it refuses if those have changed, or if anyone else
        holds or wants one of the devices. Given a `calendar_stamp`, it refuses if that has changed.
        """
        keys = [self._keys.drains(claim.host), self._keys.calendar_stamp, self._keys.calendar_steps]
        keys += self._keys.per_device(claim.devices)
        sizes = [n for pair in zip(_shares(claim), capacities, strict=True) for n in pair]
        terms = claim.token, _ms(claim.ttl), _text(claim), _weight(claim), presumed_rules or ""
        stamp = "any" if calendar_stamp is None else calendar_stamp
        reply = self._run("commit", claim, keys, *terms, stamp, *sizes)
        verdict, _, number = reply.partition(" ")
        if number:
            on_refusal(claim.devices[int(number)])
        return bool(verdict == "ok")

    def renew(self, claim: Claim, uuids: tuple[str, ...] | None = None) -> Renewal:
        """Renew for one TTL or, for a reservation, to its deadline. `uuids` limits the devices."""
        seconds = claim.ttl if claim.until is None else claim.until - time.time()
        keys = self._keys.per_device(claim.devices if uuids is None else uuids)
        terms = claim.token, _ms(seconds), _text(claim), _weight(claim)
        lost, canceller, any_lapsed = self._run("renew", claim, keys, *terms, *_shares(claim))
        if any_lapsed:
            with contextlib.suppress(StoreDown):  # this renewal has worked
                self.record_expiries()
        return Renewal(lost, canceller)

    def wait(
        self, claim: Claim, seconds: float, contested: bool
    ) -> tuple[str, Sequence[str | None]]:
        """Post a waiter for `seconds`.

        Returns who cancelled it, if anyone has, and what `recent_use.parse_standing` reads.
        """
        keys = self._keys.per_device(claim.wait.candidates if contested else ())
        record = records.dumps(claim.to_record()) if contested else _text(claim)
        terms = _ms(seconds), record, _ms(CONTEST_SECONDS)
        cancelled_by, standing = self._run("wait", claim, [self._keys.quota_keepers, *keys], *terms)
        return cancelled_by, standing

    def note_folder(self, uuids: tuple[str, ...], folder: str, seconds: float) -> list[str]:
        """Note the claim folder that asks for these devices. Returns the last one's, for each."""
        wanted = list(map(self._keys.folder, uuids))
        return list(self.connection.run("reach", wanted, folder, _ms(seconds)))

    def withdraw(self, claim: Claim) -> None:
        """Undo a commit whose live check has failed. The claim may commit again."""
        self._run("withdraw", claim, self._keys.per_device(claim.devices), claim.token)

    def release(self, claim: Claim) -> None:
        """End a holder whose `ended` is set, or a waiter."""
        self._end(claim, "died" if claim.ended_at is None else "ended")

    def release_from_afar(self, claim: Claim) -> None:
        """End a cancelled reservation that is not in this folder, and after a reboot is in none."""
        self._end(claim, "afar")

    def record_expiries(self) -> None:
        """Move the claims whose leases have lapsed to the history.

        Redis runs no code when a key expires, so any process that notices does this.
        """
        wanted = [self._keys.claims, self._keys.deadlines]
        for claim_id, text in self.connection.run("lapsed", wanted, _MOST_EXPIRIES_AT_ONCE):
            claim = next(parse_claims([text]), Claim(claim_id))
            ending = "expired" if claim.has_process else "time_limit"
            self._end(replace(claim, id=claim_id, ended=ending, ended_at=claim.until), "expired")

    def _end(self, claim: Claim, mode: str) -> None:
        keys = [self._keys.activity, self._keys.history, self._keys.endings(claim.host)]
        keys += self._keys.per_device(claim.devices or claim.wait.candidates)
        record = _text(_for_history(claim)) if claim.is_started else ""
        self._run("release", claim, keys, claim.token, mode, record)

    def _run(self, script: str, claim: Claim, more_keys: Sequence[str], *terms: Argument) -> Any:
        """Run a script for one claim. All such scripts begin with the same keys and arguments."""
        keys = self._keys
        first = *keys.account(claim.user), keys.claims, keys.released(claim.id), keys.cancels
        return self.connection.run(script, (*first, *more_keys), claim.user, claim.id, *terms)


def parse_claims(texts: Iterable[str | None]) -> Iterator[Claim]:
    """The claims in these records. Junk is skipped, and any lease that it stood for still holds."""
    for text in texts:
        with contextlib.suppress(ValueError):
            yield Claim.from_record(records.loads(text or ""))


def _text(claim: Claim) -> str:
    record = claim.to_record()
    record.pop("candidates", None)
    return records.dumps(record)


def _ms(seconds: float) -> int:
    return max(round(seconds * 1000), 1)


def _weight(claim: Claim) -> float:
    return claim.weight if claim.is_charged else 0.0


def _for_history(claim: Claim) -> Claim:
    """The claim less what only a live one needs, since the history is long."""
    request = Request(preemptible=claim.request.preemptible, project=claim.request.project)
    brief = replace(claim, request=request, token="", folder="", booted_at=None, also_holds=())
    return replace(brief, processes=Processes())


def _shares(claim: Claim) -> tuple[int, ...]:
    """The bytes that the claim takes of each device: 0 for no share, and for a nested one."""
    counted = len(claim.share_bytes) == len(claim.devices) and not claim.parent
    return claim.share_bytes if counted else (0,) * len(claim.devices)
