"""Moments as people write them, in this host's time zone. Each is seconds since 1970."""

import contextlib
import re
import time
from datetime import datetime, timedelta
from typing import NamedTuple

from admit.errors import BadRequest
from admit.util.text import quoted
from admit.util.units import MAX_SECONDS, parse_duration

_DATE = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2})(?:[ T]([0-9]{1,2})(.*))?)?")
MOMENT_FORMS = "write 2026-01, 2026-01-31, 2026-01-31 09:00, or 7d"
_BEGIN_FORMS = "write 22:00, 2027-01-07 09:00, or +2h"


def parse_moment(typed: str, now: float) -> float:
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


def parse_begin(value: str | datetime | timedelta) -> Begin:
    """A moment to come, from the next time that the clock reads so, a date, or a delay."""
    now = datetime.now()
    meant = value if isinstance(value, datetime | timedelta) else _moment_in(str(value), now)
    if isinstance(meant, timedelta):
        begin = Begin(now.timestamp() + meant.total_seconds(), meant.total_seconds())
    else:
        begin = Begin(meant.timestamp())
    if not 0 <= begin.at - now.timestamp() <= MAX_SECONDS:
        when = "in the past" if begin.at < now.timestamp() else "too far off"
        raise BadRequest(f"{quoted(value)} is {when}", f"it is now {now:%Y-%m-%d %H:%M}")
    return begin


def format_moment(moment: float) -> str:
    today = time.localtime(moment)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M" if today else "%Y-%m-%d %H:%M", time.localtime(moment))


def format_iso(moment: float) -> str:
    """For a CSV cell: ISO 8601 to the second, with this host's offset."""
    return datetime.fromtimestamp(moment).astimezone().isoformat(timespec="seconds")


def _moment_in(value: str, now: datetime) -> datetime | timedelta:
    text = " ".join(value.split()).upper()
    with contextlib.suppress(ValueError, OverflowError):  # BadRequest is one too
        if clock := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", text):
            hour, minute, second = (int(part or 0) for part in clock.groups())
            today = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
            return today if today > now else today + timedelta(days=1)
        if re.match(r"[0-9]{4}-[0-9]{2}-", text):
            moment = datetime.fromisoformat(re.sub(r"(?<=[ T])([0-9]:)", r"0\1", text))
            return datetime.fromtimestamp(moment.timestamp())
        delay = 0 if text == "NOW" else parse_duration(re.sub(r"^(NOW)? ?\+ ?", "", text))
        return timedelta(seconds=delay)
    raise BadRequest(f"{quoted(value)} is not a time", _BEGIN_FORMS)
