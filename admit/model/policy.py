"""The rules of a pool, as `admit policy` stores them in Redis."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from admit.errors import BadRequest
from admit.util.parsing import named, one_of, parse_label, parse_limit
from admit.util.text import quoted
from admit.util.units import format_duration, parse_duration

HOLD_AFTER = 600.0
UNLIMITED = "none"
"""A per-user value that lifts the pool's limit."""


@dataclass(frozen=True)
class Policy:
    """The pool's rules as read at one moment, with the use that counts against the quotas."""

    values: Mapping[str, str] = field(default_factory=dict)
    """By `key`, or by `key:user` for one user's own."""
    usage: Mapping[str, float] = field(default_factory=dict)
    """The GPUs that each user with a quota holds across the pool."""

    def max_gpus(self, user: str) -> float | None:
        return self._number("max_gpus", user)

    def max_reserve(self, user: str) -> float | None:
        return self._number("max_reserve", user)

    def idle_timeout(self, user: str) -> float | None:
        return self._number("idle_timeout", user)

    def hold_after(self, user: str) -> float:
        seconds = self._number("hold_after", user)
        return HOLD_AFTER if seconds is None else seconds

    @property
    def admins(self) -> list[str]:
        return [name for name in self.values.get("admins", "").split(",") if name]

    def is_admin(self, user: str) -> bool:
        return not self.admins or user in self.admins

    @property
    def users(self) -> list[str]:
        """The users who have a value of their own."""
        return sorted({name.partition(":")[2] for name in self.values} - {""})

    def in_force(self, user: str = "") -> dict[str, float | None]:
        """Each number for this user, or for users with no values of their own."""
        return {key: getattr(self, key)(user) for key in STORED_FORM if key != "admins"}

    def _number(self, key: str, user: str) -> float | None:
        if not self.values:
            return None
        try:
            number = float(self.values.get(f"{key}:{user}") or self.values.get(key, UNLIMITED))
        except ValueError:
            return None
        return number if 0 <= number < float("inf") else None


def parse_field(typed_key: str, typed_user: str | None) -> tuple[str, str]:
    """The key, and its field in `Policy.values`."""
    key = named("KEY", one_of(*STORED_FORM), typed_key.replace("-", "_"))
    if typed_user is None:
        return key, key
    if key == "admins":
        raise BadRequest("admins is one list for the pool", "leave --user out")
    if not re.fullmatch(r"[^\s,]+", user := named("--user", parse_label, typed_user)):
        raise BadRequest(f"--user: {quoted(typed_user)} is not a user's name", "give one")
    return key, f"{key}:{user}"


def show_value(key: str, number: float | None) -> str:
    if number is None:
        return UNLIMITED
    return f"{number:g}" if key == "max_gpus" else format_duration(number)


def _gpus(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?", text.strip()):
        raise BadRequest(f"{quoted(text)} is not a number of GPUs", f"write 4, 0.5 or {UNLIMITED}")
    return str(float(text))


def _users(text: str) -> str:
    if not (users := re.findall(r"[^\s,]+", text)):
        raise BadRequest("the list is empty", "name some users, or use `admit policy unset admins`")
    return ",".join(dict.fromkeys(map(parse_label, users)))


def _or_unlimited(parse: Callable[[str], object]) -> Callable[[str], str]:
    return lambda text: UNLIMITED if text.strip().lower() == UNLIMITED else str(parse(text))


STORED_FORM: dict[str, Callable[[str], str]] = {
    "max_gpus": _or_unlimited(_gpus),
    "max_reserve": _or_unlimited(parse_duration),
    "hold_after": lambda text: str(parse_duration(text)),
    "idle_timeout": _or_unlimited(parse_limit),
    "admins": _users,
}
"""For each key, how a value as typed becomes the value in Redis."""
