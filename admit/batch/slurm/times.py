"""Lengths of time and moments, as Slurm reads them."""

import contextlib
import re
import signal
from datetime import datetime, timedelta
from typing import NamedTuple

from admit.errors import BadRequest
from admit.util.moments import Begin, parse_begin
from admit.util.text import quoted

_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_UNITS = "seconds", "minutes", "hours", "days", "weeks"
_DAY_FORMS = "%Y-%m-%d", "%m/%d/%y", "%m.%d.%y", "%m%d%y"


class EarlySignal(NamedTuple):
    """What `--signal` asks for."""

    number: int
    seconds_before: int
    is_for_the_shell: bool
    """Else it is for what `srun` has started."""


def parse_time(text: str) -> int | None:
    """A time limit in seconds, or None for no limit. A bare number is minutes."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return None
    if not (match := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)):
        fix = "write MINUTES, MM:SS, HH:MM:SS or DAYS-HH:MM:SS"
        raise BadRequest(f"{quoted(text)} is not one of Slurm's times", fix)
    parts = list(map(int, match[2].split(":")))
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return int(match[1] or 0) * 86400 + seconds or None


def parse_moment(typed: str, now: datetime) -> Begin | None:
    """When a job may begin. None for a date that has passed, which holds nothing back."""
    with contextlib.suppress(ValueError, OverflowError):  # BadRequest is one too
        meant = _moment_in(typed.strip().lower(), now)
        return None if isinstance(meant, datetime) and meant <= now else parse_begin(meant)
    fix = "write 16:00, now+1hour, tomorrow or 2027-01-07T09:00"
    raise BadRequest(f"{quoted(typed)} is not one of Slurm's moments", fix)


def parse_signal(text: str) -> EarlySignal:
    if match := re.fullmatch(r"(?:([BR]{1,2}):)?(?:SIG)?(\w+)(?:@([0-9]{1,5}))?", text.upper()):
        with contextlib.suppress(KeyError, ValueError):
            name = match[2]
            number = signal.Signals(int(name)) if name.isdecimal() else signal.Signals[f"SIG{name}"]
            return EarlySignal(number, int(match[3] or 60), "B" in (match[1] or ""))
    raise BadRequest(f"{quoted(text)} is not a signal and a time", "write one like B:USR1@120")


def _moment_in(text: str, now: datetime) -> datetime | timedelta:
    if delay := re.fullmatch(r"now(?: ?\+ ?([0-9]+) ?([a-z]*))?", text):
        for unit in _UNITS:
            if unit.startswith(delay[2] or ""):
                return timedelta(**{unit: int(delay[1] or 0)})
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    day, time_of_day = None, None
    for word in re.split(r"(?<=[0-9])t(?=[0-9])|\s+(?![ap]m)", text):
        if word in ("today", "tomorrow"):
            day = midnight + timedelta(days=word == "tomorrow")
        elif word in _HOURS:
            time_of_day = timedelta(hours=_HOURS[word])
        elif ":" in word or word.endswith("m"):
            time_of_day = _time_of_day(word)
        else:
            day = _day(word)
    if day:
        return day + (time_of_day or timedelta())
    today = midnight + (time_of_day or timedelta())
    return today if today > now else today + timedelta(days=1)


def _time_of_day(word: str) -> timedelta:
    match = re.fullmatch(r"([01]?[0-9]|2[0-3])(?::([0-5][0-9]))?(?::([0-5][0-9]))? ?([ap]m)?", word)
    if not match:
        raise ValueError(word)
    hour = int(match[1]) % 12 + 12 * (match[4] == "pm") if match[4] else int(match[1])
    return timedelta(hours=hour, minutes=int(match[2] or 0), seconds=int(match[3] or 0))


def _day(word: str) -> datetime:
    for form in _DAY_FORMS:
        with contextlib.suppress(ValueError):
            return datetime.strptime(word, form)
    raise ValueError(word)
