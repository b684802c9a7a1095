"""Moments as people write them, in this host's time zone. Each is seconds since 1970."""

import contextlib
import re
import time
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from admit.errors import BadRequest
from admit.util.text import quoted
from admit.util.units import MAX_SECONDS, parse_duration

_DATE = r"([0-9]{4})[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2})(?:[ T]([0-9]{1,2})(.*))?)?"
MOMENT_FORMS = "write 2026-01, 2026-01-31, 2026-01-31 09:00, or 7d"
BEGIN_HELP = "Not before: 22:00, 'fri 9am', 'tomorrow 17:30', 2027-01-07, or +2h."


def parse_moment(typed: str, now: float) -> float:
    """The start of a month or a day in this host's time zone, a time of day, or how long ago."""
    text = " ".join(typed.split()).upper()
    if text == "NOW":
        return now
    if not re.match(r"[0-9]{4}[-/]", text):
        return now - parse_duration(typed)
    if date := re.fullmatch(_DATE, text):
        year, month, day, hour, rest = date.groups()
        iso = f"{year}-{month:0>2}-{day or 1:0>2}T{hour or 0:0>2}{rest or ''}"
        with contextlib.suppress(ValueError, OverflowError):
            if (moment := datetime.fromisoformat(iso.replace("Z", "+00:00")).timestamp()) > -86400:
                return moment
    raise BadRequest(f"{quoted(typed)} is not a date", MOMENT_FORMS)


def parse_since(text: str) -> float:
    """A moment that is not still to come."""
    now = time.time()
    if (moment := parse_moment(text, now)) > now:
        raise BadRequest(f"{quoted(text)} is not a date in the past", MOMENT_FORMS)
    return moment


class Begin(NamedTuple):
    """When a job may begin."""

    at: float
    delay: float | None = None
    """If it was given as a length of time, which then counts on the clock of the job's host."""


def parse_begin(value: str | datetime | timedelta, after: datetime | None = None) -> Begin:
    """A moment to come, as `spoken_times.py` reads it.

    With `after` it is the end of something that begins then: `17:00`, `mon` and `+4h` count from
    that beginning, and the moment must be later.
    """
    now, start = time.time(), None if after is None else after.timestamp()
    meant: float | timedelta
    if isinstance(value, datetime):
        meant = value.timestamp()
    elif isinstance(value, timedelta):
        meant = value if start is None else start + value.total_seconds()
    else:
        from admit.util.spoken_times import read_time

        meant = read_time(str(value), now, start)
    if isinstance(meant, timedelta):
        begin = Begin(now + meant.total_seconds(), meant.total_seconds())
    else:
        begin = Begin(meant)
    if not now <= begin.at <= now + MAX_SECONDS:
        when = "in the past" if begin.at < now else "too far off"
        raise BadRequest(
            f"{quoted(value)} is {when}", f"it is now {format_in_full(now // 60 * 60)}"
        )
    if start is not None and begin.at <= start:
        fix = f"give a time after {format_in_full(start)}"
        raise BadRequest(f"{quoted(value)} is not after the beginning", fix)
    return begin


def format_in_full(moment: float | datetime) -> str:
    """Like `Fri 2027-01-08 09:00 CET`, in this host's zone. `parse_begin` reads it back."""
    seconds = moment.timestamp() if isinstance(moment, datetime) else moment
    local = datetime.fromtimestamp(seconds // 1, timezone.utc).astimezone()
    name = local.tzname() or ""
    zone = name if name.isalpha() else local.isoformat()[-6:]
    clock = f"{local:%H:%M:%S}".removesuffix(":00")
    return f"{local.ctime()[:3]} {local:%Y-%m-%d} {clock} {zone}"  # ctime ignores the locale


def format_moment(moment: float) -> str:
    today = time.localtime(moment)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M" if today else "%Y-%m-%d %H:%M", time.localtime(moment))


def format_iso(moment: float) -> str:
    """For a CSV cell: ISO 8601 to the second, with this host's offset."""
    return datetime.fromtimestamp(moment).astimezone().isoformat(timespec="seconds")
