"""What the flags set, and the limits that follow from them."""

import re
from dataclasses import dataclass

from admit.errors import BadRequest
from admit.util.address import Address, parse_address
from admit.util.text import quoted
from admit.util.units import parse_duration

DEFAULT_PORT = 19400
CRITICAL_XIDS = "46,48,62,64,74,79,95,110,119,120,136,140,143,155,156,158"
# The driver gives no activity for a window of 100 ms or less.
_SHORTEST_INTERVAL = 0.2
_LONGEST_INTERVAL = 600.0
_SLOW_READING_SECONDS = 10.0


@dataclass(frozen=True)
class Options:
    interval: float
    idle_after: float
    critical_xids: frozenset[int]
    dcgm_names: bool

    @property
    def fresh_for(self) -> float:
        """No reading is served once it is this old."""
        return 2 * self.interval + _SLOW_READING_SECONDS

    @property
    def longest_blind_spot(self) -> float:
        """After a longer time with no measurement, idleness is counted from zero again."""
        return max(3 * self.interval, self.idle_after / 10)


def parse_listen(text: str) -> Address:
    return parse_address(text, DEFAULT_PORT)


def parse_interval(text: str) -> float:
    if not _SHORTEST_INTERVAL <= (seconds := parse_duration(text)) <= _LONGEST_INTERVAL:
        raise BadRequest(f"{quoted(text)} is out of range", "use 200ms to 10m")
    return seconds


def parse_idle_after(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise BadRequest("0 would make every lease stale", "give a longer time")
    return seconds


def parse_xids(text: str) -> frozenset[int]:
    words = re.findall(r"[^\s,]+", text.lower())
    if words == ["none"]:
        return frozenset()
    if not words or not all(re.fullmatch(r"[0-9]{1,3}", word) for word in words):
        raise BadRequest(f"{quoted(text)} is not a list of XIDs up to 999", "write 48,79 or none")
    return frozenset(map(int, words))
