"""Checking the values that people type, for flags, keywords, settings and policy alike."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from admit.errors import BadRequest
from admit.util.text import choose_from, quoted
from admit.util.units import Duration, parse_duration

MAX_NAME_LENGTH = 200
_Value = TypeVar("_Value")


def named(name: str, parse: Callable[[Any], _Value], value: object) -> _Value:
    """Parse a value, saying in any complaint whose value it was."""
    try:
        return parse(value)
    except BadRequest as error:
        raise BadRequest(f"{name}: {error.cause}", error.fix) from None


def one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        word = str(value).strip().lower()
        if word not in choices:
            raise BadRequest(f"{quoted(value)} is not known", choose_from(word, choices))
        return word

    return parse


def parse_label(value: object) -> str:
    text = str(value).strip()
    if len(text) > MAX_NAME_LENGTH:
        raise BadRequest(f"it has {len(text)} characters", f"use at most {MAX_NAME_LENGTH}")
    # Bytes that are not UTF-8 reach Python as lone surrogates, which no encoder takes.
    return text.encode(errors="replace").decode()


def host_meant(typed: str, names: Iterable[str]) -> str | None:
    """The name that was typed in another letter case or without its domain, if there is one."""
    alike = sorted(n for n in names if typed.lower() in (n.lower(), n.lower().partition(".")[0]))
    if len(alike) > 1:
        raise BadRequest(f"{quoted(typed)} could be {' or '.join(alike)}", "give the whole name")
    return alike[0] if alike else None


def parse_limit(value: Duration) -> float:
    if not (seconds := parse_duration(value)):
        raise BadRequest("0 would end it at once", "give a longer time")
    return seconds


def parse_period(text: str) -> float:
    if (seconds := parse_duration(text)) < 1:
        raise BadRequest(f"{quoted(text)} is too short", "give 1s or more, or none")
    return seconds
