"""The period of a report, from `--since` and `--until` as people write them."""

import math
from datetime import datetime
from typing import NamedTuple

from admit.errors import BadRequest
from admit.util.moments import MOMENT_FORMS, parse_moment
from admit.util.parsing import named
from admit.util.spans import Span
from admit.util.text import quoted

_USUAL_SECONDS = 7 * 86400
_USUAL_MONTHS = 12


class Period(NamedTuple):
    """From `since` up to but not including `until`, so that two which meet share no moment."""

    since: float
    until: float = math.inf
    """Infinite for one that has not ended."""


def period_between(
    since: str | None, until: str | None, now: float, in_months: bool = False
) -> Period:
    """`now` is on Redis's clock. A date is the same moment whichever host asks, and whenever."""
    end = now if until is None else named("--until", lambda text: parse_moment(text, now), until)
    if since is None and in_months:
        start = _month_begins(min(end - 0.001, now), 1 - _USUAL_MONTHS)
    elif since is None:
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


def months_of(span: Span) -> dict[str, Span]:
    """By names like `2026-01`, in order, the part of a span in each month of this host's zone."""
    months, (start, end) = {}, span
    while start < end:
        following = _month_begins(start, 1)
        months[f"{datetime.fromtimestamp(start):%Y-%m}"] = start, min(following, end)
        start = following
    return months


def _month_begins(moment: float, later: int) -> float:
    """The first moment of the month that is this many after a moment's own."""
    day = datetime.fromtimestamp(moment)
    year, month = divmod(12 * day.year + day.month - 1 + later, 12)
    return datetime(year, month + 1, 1).timestamp()
