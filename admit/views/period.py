"""The period of a report, from `--since` and `--until` as people write them."""

import math
from typing import NamedTuple

from admit.errors import BadRequest
from admit.util.moments import MOMENT_FORMS, parse_moment
from admit.util.parsing import named
from admit.util.text import quoted

_USUAL_SECONDS = 7 * 86400


class Period(NamedTuple):
    """From `since` up to but not including `until`, so that two which meet share no moment."""

    since: float
    until: float = math.inf
    """Infinite for one that has not ended."""


def period_between(since: str | None, until: str | None, now: float) -> Period:
    """`now` is on Redis's clock. A date is the same moment whichever host asks, and whenever."""
    end = now if until is None else named("--until", lambda text: parse_moment(text, now), until)
    if since is None:
        start = min(end, now) - _USUAL_SECONDS
    else:
        start = named("--since", lambda text: parse_moment(text, now), since)
    if start > now:
        raise BadRequest(f"--since: {quoted(since)} is not a date in the past", MOMENT_FORMS)
    if until is not None and start >= end:
        raise BadRequest(
            f"--until {quoted(until)} is not after --since {quoted(since)}",
            "a date means its first moment, so January is --since 2026-01 --until 2026-02",
        )
    return Period(start, end if end < now else math.inf)
