"""The pool's bookings in Redis. A host's are known by its cards, whatever it is called.

Redis runs no code at a set time. So each booking has a next **step**, which any process takes that
finds it due: at its beginning to count it as a lease, after a release to end that lease, and at
last to forget it.
"""

import json
import time
from collections.abc import Sequence
from typing import NamedTuple

from admit.model.booking import for_machine, is_live, is_well_formed
from admit.model.claim import Claim
from admit.store.connection import Argument, Connection
from admit.store.leases import Leases, parse_claims
from admit.store.registry import event
from admit.util import records
from admit.util.ids import new_id

_STEPS_AT_ONCE = 100
_ENDED_STAY_SECONDS = 90 * 86400
"""For so long, or until its time is over, no host's copy can bring an ended booking back."""


class Stored(NamedTuple):
    stamp: str
    """It changes whenever any booking does."""
    bookings: list[Claim]


class PoolCalendar:
    """It keeps no state, so any thread may use it."""

    def __init__(self, connection: Connection) -> None:
        self._redis, self._keys = connection, connection.keys

    def stamp(self) -> str:
        return str(self._redis.call("GET", self._keys.calendar_stamp) or "")

    def read(self, containing: Sequence[str] = ()) -> Stored:
        """Every version that Redis has, or those whose records contain one of these texts."""
        wanted = self._keys.calendar, self._keys.calendar_stamp
        stamp, texts = self._redis.run("calendar_read", wanted, *containing)
        found = (c for c in parse_claims(texts.split("\n")) if c.is_booking and is_well_formed(c))
        return Stored(stamp, sorted(found, key=lambda claim: (claim.since, claim.id)))

    def live(self) -> list[Claim]:
        now = time.time()
        return [claim for claim in self.read().bookings if is_live(claim, now)]

    def of_machine(self, host: str, gpus: Sequence[str]) -> Stored:
        stamp, found = self.read([f'"host":{json.dumps(host)}', *gpus])
        return Stored(stamp, for_machine(found, host, gpus))

    def put(
        self, booking: Claim, stamp: str | None = None, act: tuple[str, str] | None = None
    ) -> bool:
        """Store a version, and record the action and the detail of `act` with it.

        Given a `stamp`, it stores nothing and returns False if any booking has changed since.
        """
        keys = self._keys
        wanted = keys.calendar, keys.calendar_stamp, keys.calendar_steps, keys.history, keys.policy
        step_at = 0 if booking.ended else _ms(booking.begins_at)
        terms = step_at, new_id(), "any" if stamp is None else stamp, event(*act) if act else ""
        record = records.dumps(booking.to_record())
        return bool(self._redis.run("calendar_put", wanted, booking.id, record, *terms))

    def take_due_steps(self) -> None:
        wanted = self._keys.calendar, self._keys.calendar_steps
        while due := self._redis.run("calendar_due", wanted, _STEPS_AT_ONCE):
            taken = [self._step(key, record, round(float(at))) for key, record, at in due]
            Leases(self._redis).record_expiries()
            if not any(taken):  # another process is at it
                return

    def _step(self, booking_id: str, record: str, step_at: int) -> bool:
        booking = next(filter(is_well_formed, parse_claims([record])), Claim(booking_id))
        last_at = _ms(booking.until)
        if booking.ended:
            last_at = min(last_at, _ms(booking.ended_at) + _ms(_ENDED_STAY_SECONDS))
        terms: list[Argument] = [last_at if step_at < last_at else ""]
        if booking.is_reservation and booking.ended:
            Leases(self._redis).release_from_afar(booking)
        elif booking.is_reservation and step_at < last_at:
            terms += booking.weight * booking.is_charged, _ms(booking.begins_at), last_at
        keys = self._keys
        wanted = *keys.account(booking.user), keys.claims, keys.calendar, keys.calendar_steps
        step = booking.user, booking_id, record, step_at
        return bool(self._redis.run("calendar_step", wanted, *step, *terms))


def _ms(seconds: float | None) -> int:
    return round((seconds or 0) * 1000)
