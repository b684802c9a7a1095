"""The rules of a pool, as `admit policy` stores them in Redis."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from admit.errors import BadRequest
from admit.model.standing import HALF_LIFE, PROMOTE_AFTER, Standing
from admit.util.parsing import named, one_of, parse_label, parse_limit, parse_period
from admit.util.text import quoted
from admit.util.units import format_duration, parse_duration

HOLD_AFTER = 600.0
UNLIMITED = "none"
"""A per-user value that lifts the pool's limit."""
FOR_THE_POOL = "half_life", "keep_history", "admins"
"""The keys that can't have a value for one user."""


class QuotaKeeper(NamedTuple):
    gpus: float
    priority: str
    folder: str
    """The identity of its claim folder."""


@dataclass(frozen=True)
class Policy:
    """The pool's rules as read at one moment, with the use that they are applied to."""

    values: Mapping[str, str] = field(default_factory=dict)
    """By `key`, or by `key:user` for one user's own."""
    usage: Mapping[str, float] = field(default_factory=dict)
    """The GPUs that each user with a quota holds across the pool."""
    quota_keepers: Mapping[str, QuotaKeeper] = field(default_factory=dict)
    """By user, their largest waiter in the pool for which quota is kept."""
    standings: Mapping[str, Standing] = field(default_factory=dict)
    """By user, as published in the claim folder. These order the queue, and `values` do not."""
    by_arrival: bool = False
    """Whether every waiting user's standing says that recent use is not to count."""

    def max_gpus(self, user: str) -> float | None:
        return self._number("max_gpus", user)

    def max_reserve(self, user: str) -> float | None:
        return self._number("max_reserve", user)

    def idle_timeout(self, user: str) -> float | None:
        return self._number("idle_timeout", user)

    def hold_after(self, user: str) -> float:
        seconds = self._number("hold_after", user)
        return HOLD_AFTER if seconds is None else seconds

    def half_life(self, user: str = "") -> float | None:
        return self._period("half_life", "", HALF_LIFE)

    def weight(self, user: str) -> float:
        return self._number("weight", user) or 1.0

    def promote_after(self, user: str) -> float | None:
        return self._period("promote_after", user, PROMOTE_AFTER)

    def default_time(self, user: str) -> float | None:
        return self._number("default_time", user)

    def max_time(self, user: str) -> float | None:
        return self._number("max_time", user)

    def keep_history(self, user: str = "") -> float | None:
        return self._number("keep_history", "") or None

    def usual_time_limit(self, user: str) -> float | None:
        """The time limit of a job that asks for none."""
        return min(filter(None, (self.default_time(user), self.max_time(user))), default=None)

    def under_its_rules(self, user: str, use: Standing) -> Standing:
        """A user's recent use, with the rules that this policy would have it read by."""
        return replace(
            use,
            half_life=self.half_life() or HALF_LIFE,
            weight=self.weight(user),
            promote_after=self.promote_after(user),
            by_arrival=self.half_life() is None,
        )

    @property
    def admins(self) -> list[str]:
        return [name for name in self.values.get("admins", "").split(",") if name]

    def is_admin(self, user: str) -> bool:
        return user == "root" or user in self.admins

    def trusts(self, user: str) -> bool:
        """Whether the user may do an admin's work that ends nobody's job."""
        return not self.admins or self.is_admin(user)

    def under(self, hosts: "Policy") -> "Policy":
        """This policy, on a host that belongs to another pool. Each key that the host has wins."""
        keys = {name.partition(":")[0] for name in hosts.values}
        own = {name: v for name, v in self.values.items() if name.partition(":")[0] not in keys}
        return replace(self, values=own | dict(hosts.values))

    @property
    def users(self) -> list[str]:
        """The users who have a value of their own."""
        return sorted({name.partition(":")[2] for name in self.values} - {""})

    def in_force(self, user: str = "") -> dict[str, float | None]:
        """Each number for this user, or for users with no values of their own."""
        return {key: getattr(self, key)(user) for key in STORED_FORM if key != "admins"}

    def _period(self, key: str, user: str, default: float) -> float | None:
        if (self.values.get(f"{key}:{user}") or self.values.get(key)) == UNLIMITED:
            return None
        return self._number(key, user) or default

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
    if key in FOR_THE_POOL:
        what = "list" if key == "admins" else "value"
        raise BadRequest(f"{key} is one {what} for the pool", "leave --user out")
    return key, f"{key}:{parse_user(typed_user)}"


def parse_user(typed: str) -> str:
    if not re.fullmatch(r"[^\s,]+", user := named("--user", parse_label, typed)):
        raise BadRequest(f"--user: {quoted(typed)} is not a user's name", "give one")
    return user


def show_value(key: str, number: float | None) -> str:
    if number is None:
        return UNLIMITED
    return f"{number:g}" if key in ("max_gpus", "weight") else format_duration(number)


def _gpus(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?", text.strip()):
        raise BadRequest(f"{quoted(text)} is not a number of GPUs", f"write 4, 0.5 or {UNLIMITED}")
    return str(float(text))


def _weight(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?|\.[0-9]{1,6}", text.strip()) or not float(text):
        raise BadRequest(f"{quoted(text)} is not a weight", "write a number above 0, like 2 or 0.5")
    return str(float(text))


def _time_to_keep(text: str) -> float:
    """A period, but not `6m`: meant as months, it would delete nearly all of the history."""
    if long := re.fullmatch(r"([0-9]{1,4})\s*(m|mo|months?|y|years?)", text.strip().lower()):
        days = int(long[1]) * (366 if long[2].startswith("y") else 31)
        raise BadRequest(f"{quoted(text)} is not in days or weeks", f"write {days}d")
    return parse_period(text)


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
    "half_life": _or_unlimited(parse_period),
    "weight": _weight,
    "promote_after": _or_unlimited(parse_period),
    "default_time": _or_unlimited(parse_limit),
    "max_time": _or_unlimited(parse_limit),
    "keep_history": _or_unlimited(_time_to_keep),
    "admins": _users,
}
"""For each key, how a value as typed becomes the value in Redis."""
