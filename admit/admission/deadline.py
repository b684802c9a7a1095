"""`--max-wait`: when a request gives up."""

import math

from admit.errors import Unavailable
from admit.model.request import Request
from admit.util.clock import Clock
from admit.util.units import format_duration


class Deadline:
    """The end of one request's patience, counted from when this is made."""

    def __init__(self, request: Request, clock: Clock) -> None:
        self._request, self._clock = request, clock
        limit = math.inf if request.max_wait is None else request.max_wait
        self._ends_at = clock.monotonic() + limit
        self._overtime_began_at: float | None = None

    @property
    def seconds_left(self) -> float:
        return self._ends_at - self._clock.monotonic()

    @property
    def has_passed(self) -> bool:
        return self.seconds_left <= 0

    def give_up_if_passed(self, reason: str, overtime: float = 0) -> None:
        """Raise Unavailable once it has passed, and `overtime` seconds since that was noticed."""
        if not self.has_passed:
            return
        now = self._clock.monotonic()
        if self._overtime_began_at is None:
            self._overtime_began_at = now
        if now - self._overtime_began_at >= overtime:
            limit = self._request.max_wait
            when = f"within {format_duration(limit)}" if limit else "now"
            why = reason or "others were quicker"
            raise Unavailable(f"can't get {self._request.wants()} {when}: {why}")
