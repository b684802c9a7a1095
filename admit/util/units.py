"""Durations, sizes and percentages, as people write them.

Text needs a unit, because a bare number means different things in other tools. A Python number
is seconds, bytes or a ratio.
"""

import re
from datetime import timedelta

from admit.errors import BadRequest
from admit.util.data import Frozen
from admit.util.text import quoted

MIB = 1 << 20
GIB = 1 << 30
MAX_SECONDS = 3650 * 86400
MAX_BYTES = 1 << 50

Duration = str | float | timedelta

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SECONDS_IN = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}


class Size(Frozen):
    """So many bytes, or a fraction of whichever device it is applied to."""

    amount: float
    relative: bool = False

    def bytes_of(self, total: int) -> int:
        return int(self.amount * total if self.relative else self.amount)

    def __str__(self) -> str:
        return f"{self.amount * 100:g}%" if self.relative else format_size(int(self.amount))


def parse_duration(value: Duration) -> float:
    """Seconds, from `90s`, `1h30m`, `01:30:00`, Slurm's `1-12:00`, a timedelta or a number."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    else:
        seconds = _seconds_from_text(value) if isinstance(value, str) else _number(value)
    if not 0 <= seconds <= MAX_SECONDS:
        raise BadRequest(f"{quoted(value)} is out of range", "use a duration from 0 to 3650d")
    return seconds


def _seconds_from_text(value: str) -> float:
    text = value.strip().lower()
    if re.fullmatch(_NUMBER, text):
        if float(text) == 0:
            return 0.0
        raise BadRequest(f"{quoted(value)} needs a unit", f"write {text}s, {text}m or {text}h")
    if clock := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5]?[0-9]):([0-5]?[0-9])", text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if slurm := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,2})(?::([0-5]?[0-9]))?", text):
        days, hours, minutes = (int(part or 0) for part in slurm.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60)
    if re.fullmatch(r"[0-9]+:[0-9]+", text):
        raise BadRequest(f"{quoted(value)} could be hours or minutes", "write 1h30m or 01:30:00")
    part = rf"{_NUMBER}\s*([a-z]+)\s*"
    if re.fullmatch(rf"(?:{part}){{1,6}}", text):
        parts = re.findall(part, text)
        if all(unit in _SECONDS_IN for _, unit in parts):
            return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
    raise BadRequest(f"{quoted(value)} is not a duration", "write 90s, 10m, 1h30m, 2d or 01:30:00")


def parse_size(value: str | float) -> Size:
    """A size from `500M`, `20gb`, `1.5 GiB` (all binary), `5%` or a number of bytes."""
    if not isinstance(value, str):
        amount = _number(value)
        if 0 < amount < 1:
            raise BadRequest(f"{value} is under one byte", f"for a fraction, write '{amount:.0%}'")
    elif (text := value.strip().lower()).endswith("%"):
        return Size(parse_ratio(value), relative=True)
    elif match := re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(?:i?b|i)?|b)", text):
        amount = float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
    elif not re.fullmatch(_NUMBER, text):
        raise BadRequest(f"{quoted(value)} is not a size", "write 500M, 20G, 1.5GiB or 5%")
    elif (amount := float(text)) != 0:
        raise BadRequest(f"{quoted(value)} needs a unit", f"write {text}M or {text}G")
    if not 0 <= amount <= MAX_BYTES:
        raise BadRequest(f"{quoted(value)} is out of range", "use a size from 0 to 1024T")
    return Size(int(amount))


def parse_ratio(value: str | float) -> float:
    """A fraction from `10%` or a number from 0 to 1."""
    if not isinstance(value, str):
        ratio = _number(value)
    elif match := re.fullmatch(rf"{_NUMBER}\s*%|0", value.strip()):
        ratio = float(match[1] or 0) / 100
    else:
        raise BadRequest(f"{quoted(value)} is not a percentage", "write it like 10%")
    if not 0 <= ratio <= 1:
        raise BadRequest(f"{quoted(value)} is out of range", "write a percentage from 0% to 100%")
    return ratio


def _number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise BadRequest(f"{quoted(value)} is a {type(value).__name__}", "pass a number or text")
    return value


def format_duration(seconds: float) -> str:
    """The two largest units, as in `1h30m`."""
    whole = round(max(seconds, 0))
    if whole < 60:
        return f"{seconds:.2g}s" if 0 < seconds < 10 else f"{whole}s"
    parts = [(whole // 86400, "d"), (whole // 3600 % 24, "h"), (whole // 60 % 60, "m")]
    parts.append((whole % 60, "s"))
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def format_size(size: int) -> str:
    if size >= GIB:
        return f"{size / GIB:.1f}".removesuffix(".0") + "G"
    return f"{round(size / MIB)}M"
