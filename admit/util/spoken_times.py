"""Times to come, as people say them: `fri 9am`, `tomorrow 17:30`, `8 jan`, `in 2h`.

A phrase is a day, a time of day and a zone, in any order. Whatever could mean two moments is
refused, which is why no library reads it: dateutil and dateparser would pick one of the two.
"""

import contextlib
import re
import time
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone

from admit.errors import BadRequest
from admit.util.text import quoted
from admit.util.units import parse_duration

_FORMS = "write 22:00, 'fri 9am', 'tomorrow 17:30', '2027-01-07 09:00' or +2h"
_MAX_LENGTH = 100
_RECENT = timedelta(days=90)
"""A date with no year that passed this recently is taken for a slip, and not for next year's."""

# The names are not the locale's, so that a script means the same on every host.
_WEEKDAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)


def _abbreviations(names: tuple[str, ...]) -> dict[str, int]:
    return {name[:end]: i for i, name in enumerate(names) for end in range(3, len(name) + 1)}


_WEEKDAY_OF, _MONTH_OF = _abbreviations(_WEEKDAYS), _abbreviations(_MONTHS)
_MONTH = rf"(?P<month>{'|'.join(_MONTH_OF)})(?![a-z])\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.|\b)"
_OFFSET = r"(?P<sign>[+-])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?"


@dataclass(frozen=True)
class _Phrase:
    """The parts that a phrase has."""

    clock: timedelta | None
    """The time of day, as the clock shows it."""
    zone: timezone | None
    zone_name: str | None
    """One of this host's names for its zone, such as `CET`."""
    year: int | None
    month_and_day: tuple[int, int] | None
    weekday: int | None
    relative: str | None
    """`today` or `tomorrow`; or before a weekday, `this` or `next`."""


class _Words:
    """A phrase, from which each part is cut as it is recognised."""

    def __init__(self, text: str) -> None:
        self.left = text

    def cut(self, *patterns: str) -> dict[str, str]:
        """The groups of the first pattern that is found. Empty if none is."""
        for pattern in patterns:
            if found := re.search(rf"(?<![\w:./])(?:{pattern})(?![\w:/])", self.left, re.ASCII):
                self.left = f"{self.left[: found.start()]} | {self.left[found.end() :]}"
                return found.groupdict("")
        return {}


def read_time(typed: str, now: float, after: float | None = None) -> float | timedelta:
    """The moment that is meant, or how long from now. It may have passed.

    `17:00`, `mon` and `+4h` count from `after`. `tomorrow` and `in 4h` always count from now.
    """
    text = " ".join(typed.lower().replace(",", " ").split())
    try:
        if len(text) > _MAX_LENGTH:
            raise _not_a_time()
        if (delay := _delay_in(text)) is not None:
            is_from_now = after is None or re.search(r"^in |now", text)
            return timedelta(seconds=delay) if is_from_now else (after or 0) + delay
        return _moment_of(_phrase_in(text), now, now if after is None else after)
    except BadRequest as error:
        raise BadRequest(f"{quoted(typed)} {error.cause}", error.fix) from None
    except (ValueError, OverflowError):
        raise BadRequest(f"{quoted(typed)} is not in the calendar", "check the date") from None


def _not_a_time() -> BadRequest:
    return BadRequest("is not a time", _FORMS)


def _delay_in(text: str) -> float | None:
    if text == "now":
        return 0
    length = re.sub(r"^(now ?\+|\+|in |now ) ?| from now$", "", text)
    if length != text or re.search("[a-z]", text):  # else 01:30:00 is a time of day
        with contextlib.suppress(BadRequest):
            return parse_duration(re.sub("^an? ", "1 ", length))
    if length != text:
        raise BadRequest("is not a length of time", "write +90m, +2h or 'in 3 days'")
    return None


def _phrase_in(text: str) -> _Phrase:
    if re.fullmatch(r"\d{1,2}", text, re.ASCII):
        raise BadRequest("could be an hour, a day or a delay", f"write {text:0>2}:00 or +{text}h")
    if re.search(r":\d\d ?- ?\d\d?:\d\d|[ap]m ?- ?\d", text) and not re.search(r"\d{4}-", text):
        fix = "give one time; an offset from UTC is written like UTC-05:00"
        raise BadRequest("looks like a range", fix)
    text = re.sub(r"(?<=\d)t(?=\d)", " at ", text)  # ISO 8601's T
    text = re.sub(r"(:\d\d)(?:\.\d+)?(?=z$|[+-]|utc)", r"\1 ", text)  # and its zone
    words = _Words(text)
    day = words.cut(r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)")
    clock = words.cut(
        r"(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?::(?P<second>\d\d))?)? ?(?P<half>[ap])\.?m\.?",
        r"(?<![+-])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?",
        r"(?:12 )?(?P<name>noon|midday|midnight)",
        r"at (?P<hour>\d\d?)(?!\.)",
        *[r"(?<![+-])(?P<hour>\d\d?)(?!\.)"] * bool(day),
    )
    if words.cut(r"(?P<figures>\d\d?[-/.]\d\d?(?:[-/.]\d*)?)"):
        fix = "write 'jan 8', 2027-01-08, or a time of day like 09:30"
        raise BadRequest("has figures that can be read in more than one way", fix)
    zone = words.cut(rf"(?P<utc>utc|gmt) ?{_OFFSET}", _OFFSET) if clock else {}
    own_names = "|".join(re.escape(name.lower()) for name in time.tzname)
    zone_name = words.cut(rf"(?P<name>utc|gmt|z|{own_names})").get("name") if not zone else None
    day = day or words.cut(rf"{_DAY}(?: of)? ?{_MONTH}", rf"{_MONTH} ?(?:the )?{_DAY}")
    year = day and (day.get("year") or words.cut(r"(?P<year>2\d{3})").get("year"))
    weekday = words.cut(rf"(?:(?P<word>this|next) )?(?P<name>{'|'.join(_WEEKDAY_OF)})\.?")
    relative = weekday.get("word") or words.cut("(?P<word>today|tomorrow)").get("word")
    left = [word for word in words.left.split() if word not in ("|", "at", "on", "the")]
    if left or not (day or clock or weekday or relative) or (day and relative):
        raise _why_not_read(left, has_clock=bool(clock))
    is_utc = zone_name in ("utc", "z") or (zone_name == "gmt" and "GMT" not in time.tzname)
    month = day.get("month", "")
    return _Phrase(
        _time_of_day(clock, has_day=bool(day or weekday or relative)) if clock else None,
        _zone(zone) if zone else timezone.utc if is_utc else None,
        zone_name.upper() if zone_name and not is_utc else None,
        int(year) if year else None,
        (_MONTH_OF[month] + 1 if month.isalpha() else int(month), int(day["day"])) if day else None,
        _WEEKDAY_OF[weekday["name"]] if weekday else None,
        relative,
    )


def _why_not_read(left: list[str], has_clock: bool) -> BadRequest:
    word = left[0] if len(left) == 1 else ""
    if not has_clock and re.fullmatch(r"[01]?[0-9]|2[0-3]", word):
        return BadRequest(f"has a bare {word}", f"write a time of day like {word:0>2}:00 or 9pm")
    if has_clock and re.fullmatch(r"[a-z]{1,3}t|[a-z]+/[a-z_/]+", word):
        fix = "leave it out for this host's, or write UTC or an offset like +01:00"
        return BadRequest("has a zone that is not known here", fix)
    return _not_a_time()


def _zone(offset: dict[str, str]) -> timezone:
    ahead = timedelta(hours=int(offset["hours"]), minutes=int(offset["minutes"] or 0))
    return timezone(-ahead if offset["sign"] == "-" else ahead)


def _time_of_day(clock: dict[str, str], has_day: bool) -> timedelta:
    if clock.get("name") == "midnight" and has_day:
        raise BadRequest("could be the start of that day or its end", "write 00:00 or 24:00")
    if "name" in clock:
        return timedelta(hours=0 if clock["name"] == "midnight" else 12)
    hour, minute, second = (int(clock.get(part) or 0) for part in ("hour", "minute", "second"))
    if "minute" not in clock and 1 <= hour <= 12 and not clock["hour"].startswith("0"):
        raise BadRequest("could be before noon or after", f"write {hour}am or {hour}pm")
    is_on_the_dial = 1 <= hour <= 12 if "half" in clock else (hour, minute, second) <= (24, 0, 0)
    if not is_on_the_dial or minute > 59 or second > 59:
        raise BadRequest("is not a time of day", "write one like 17:30 or 5:30pm")
    if "half" in clock:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    return timedelta(hours=hour, minutes=minute, seconds=second)


def _moment_of(phrase: _Phrase, now: float, after: float) -> float:
    """The first moment after `after` that the phrase can mean, or else the last before."""
    today, first = (datetime.fromtimestamp(m, phrase.zone).date() for m in (now, after))
    days = _days_meant(phrase, today, first)
    for day in days:
        face = datetime(day.year, day.month, day.day, tzinfo=phrase.zone)
        face += phrase.clock or timedelta()
        moments = sorted({face.replace(fold=fold).timestamp() for fold in (0, 1)})
        if moments[-1] > after:
            break
    if phrase.weekday not in (None, day.weekday()):
        cause = f"names the wrong weekday: {day} is a {_WEEKDAYS[day.weekday()].title()}"
        raise BadRequest(cause, "correct one of them, or leave the weekday out")
    if phrase.zone or moments[-1] <= after:
        return moments[-1]
    if phrase.clock is None:
        return face.timestamp()  # the day's first moment, even where the clocks skip midnight
    return _on_this_hosts_clock(face, [m for m in moments if m > after], phrase.zone_name)


def _days_meant(phrase: _Phrase, today: date, first: date) -> list[date]:
    """The days to try, in order. `first` is the first day that could do."""
    if phrase.month_and_day and phrase.year:
        return [date(phrase.year, *phrase.month_and_day)]
    if phrase.month_and_day:
        for year in range(first.year - 1, first.year + 5):
            with contextlib.suppress(ValueError):  # 29 February
                if (day := date(year, *phrase.month_and_day)) > first - _RECENT:
                    return [day]
        raise ValueError("no year has that day")
    if phrase.relative in ("today", "tomorrow"):
        return [today + timedelta(days=phrase.relative == "tomorrow")]
    if phrase.weekday is None:
        return [first + timedelta(days=n) for n in (0, 1, 2)]
    start = today if phrase.relative else first
    day = start + timedelta(days=(phrase.weekday - start.weekday()) % 7)
    week_later = day + timedelta(days=7)
    if phrase.relative != "next":
        return [day] if phrase.relative else [day, week_later]
    if day == today:
        return [week_later]
    # Some mean the first such day and some that of next week, which begins on Monday or on Sunday.
    if today.isoweekday() == 7 or day.weekday() > today.weekday():
        raise BadRequest(f"could be {day} or {week_later}", "write the date")
    return [day]


def _on_this_hosts_clock(face: datetime, moments: list[float], zone_name: str | None) -> float:
    """Of the moments to come, the one at which this host's clock shows `face`."""
    shown = [datetime.fromtimestamp(m).astimezone() for m in moments]
    shown = [moment for moment in shown if moment.replace(tzinfo=None) == face]
    if not shown:
        cause = f"is skipped when the clocks go forward on {face:%Y-%m-%d}"
        raise BadRequest(cause, "give an earlier or a later time")
    named = [moment for moment in shown if zone_name in (None, moment.tzname())]
    if not named:
        cause = f"has the wrong zone: on {face:%Y-%m-%d} this host is on {shown[0].tzname()}"
        raise BadRequest(cause, f"leave out {zone_name}")
    if len(named) > 1:
        cause = f"comes twice when the clocks go back on {face:%Y-%m-%d}"
        offsets = [moment.isoformat(timespec="minutes")[-6:] for moment in named]
        raise BadRequest(cause, f"add {offsets[0]} for the first, or {offsets[1]} for the second")
    return named[0].timestamp()
