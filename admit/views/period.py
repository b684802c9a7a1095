"""The period of a report, from `--since` and `--until` as people write them."""

import contextlib
import math
import re
from datetime import datetime
from typing import NamedTuple

from admit.errors import BadRequest
from admit.util.parsing import named
from admit.util.text import quoted
from admit.util.units import parse_duration

_USUAL_SECONDS = 7 * 86400
_DATE = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2})(?:[ T]([0-9]{1,2})(.*))?)?")
_FORMS = "write 2026-01, 2026-01-31, 2026-01-31 09:00, or 7d"


class Period(NamedTuple):
    """From `since` up to but not including `until`, so that two which meet share no moment."""

    since: float
    until: float = math.inf
    """Infinite for one that has not ended."""


def period_between(since: str | None, until: str | None, now: float) -> Period:
    """`now` is on Redis's clock. A date is the same moment whichever host asks, and whenever."""
    end = now if until is None else named("--until", lambda text: _moment(text, now), until)
    if since is None:
        start = min(end, now) - _USUAL_SECONDS
    else:
        start = named("--since", lambda text: _moment(text, now), since)
    if start > now:
        raise BadRequest(f"--since: {quoted(since)} is not a date in the past", _FORMS)
    if until is not None and start >= end:
        raise BadRequest(
            f"--until {quoted(until)} is not after --since {quoted(since)}",
            "a date means its first moment, so January is --since 2026-01 --until 2026-02",
        )
    return Period(start, end if end < now else math.inf)


def _moment(typed: str, now: float) -> float:
    """The start of a month or a day in this host's time zone, a time of day, or how long ago."""
    text = " ".join(typed.split()).upper()
    if text == "NOW":
        return now
    if not re.match(r"[0-9]{4}[-/]", text):
        return now - parse_duration(typed)
    if date := _DATE.fullmatch(text):
        year, month, day, hour, rest = date.groups()
        iso = f"{year}-{month:0>2}-{day or 1:0>2}T{hour or 0:0>2}{rest or ''}"
        with contextlib.suppress(ValueError, OverflowError):
            if (moment := datetime.fromisoformat(iso.replace("Z", "+00:00")).timestamp()) > -86400:
                return moment
    raise BadRequest(f"{quoted(typed)} is not a date", _FORMS)
