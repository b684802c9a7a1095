"""What a check of `admit doctor` reports."""

from collections.abc import Iterator
from typing import NamedTuple

OK, WARNING, PROBLEM = "ok", "warning", "problem"
Findings = Iterator[tuple[str, str]]
"""Each is a level and a sentence."""


class Finding(NamedTuple):
    subject: str
    level: str
    text: str
