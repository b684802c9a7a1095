"""The rules of a pool, as `admit policy` stores them in Redis."""

import re
from collections.abc import Callable, Mapping
from dataclasses import field, replace

from admit.errors import BadRequest
from admit.model.standing import HALF_LIFE, PROMOTE_AFTER, Standing
from admit.util.data import Frozen
from admit.util.host_names import is_host
from admit.util.parsing import named, one_of, parse_label, parse_limit, parse_period
from admit.util.text import quoted
from admit.util.units import format_duration, parse_duration

HOLD_AFTER = 600.0
MAX_AHEAD = 2 * 86400.0
UNLIMITED = "none"
"""A per-user value that lifts the pool's limit."""
FOR_THE_POOL = "half_life", "keep_history", "admins"
"""The keys that can't have a value for one user."""
FOR_A_HOST = "owners", "guests"
"""The keys that have a value for each host, and no other."""
PREEMPTIBLE_ONLY = "preemptible"


class QuotaKeeper(Frozen):
    gpus: float
    priority: str
    folder: str
    """The identity of its claim folder."""


class Policy(Frozen):
    """The pool's rules as read at one moment, with the use that they are applied to."""

    values: Mapping[str, str] = field(default_factory=dict)
    """By `key`, by `key:user` for one user's own, or by `key@host`."""
    usage: Mapping[str, float] = field(default_factory=dict)
    """The GPUs that each user with a quota holds across the pool."""
    quota_keepers: Mapping[str, QuotaKeeper] = field(default_factory=dict)
    """By user, their largest waiter in the pool for which quota is kept."""
    standings: Mapping[str, Standing] = field(default_factory=dict)
    """By user, as published in the claim folder. These order the queue, and `values` do not."""
    by_arrival: bool = False
    """Whether every waiting user's standing says that recent use is not to count."""
    host: str = ""
    """The name that the rules have for the host where they are applied."""

    @property
    def owners(self) -> list[str]:
        """The host's users, and its Unix groups as `@name`. None if it is everyone's."""
        return [name for name in self._of_the_host("owners").split(",") if name]

    @property
    def guests(self) -> str | None:
        """What others may run on a host with owners: `preemptible` work, or `none`."""
        return (self._of_the_host("guests") or PREEMPTIBLE_ONLY) if self.owners else None

    def on(self, host: str) -> "Policy":
        return replace(self, host=host)

    @property
    def hosts(self) -> list[str]:
        """The hosts that have a value of their own."""
        fields = (name.partition("@") for name in self.values)
        return sorted({host for key, _, host in fields if key in FOR_A_HOST})

    def max_ahead(self, user: str) -> float | None:
        if not (self.values.get(f"max_ahead:{user}") or self.values.get("max_ahead")):
            return MAX_AHEAD
        return self._number("max_ahead", user)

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
        """This policy, on a host that belongs to another pool. Each key that the host has wins.

        Only the host's pool says who owns it.
        """
        keys = {*map(_key_of, hosts.values), *FOR_A_HOST}
        own = {name: value for name, value in self.values.items() if _key_of(name) not in keys}
        return replace(self, values=own | dict(hosts.values), host=hosts.host)

    @property
    def users(self) -> list[str]:
        """The users who have a value of their own."""
        fields = (name for name in self.values if _key_of(name) not in FOR_A_HOST)
        return sorted({name.partition(":")[2] for name in fields} - {""})

    def in_force(self, user: str = "") -> dict[str, float | None]:
        """Each number for this user, or for users with no values of their own."""
        numbers = (key for key in STORED_FORM if key not in ("admins", *FOR_A_HOST))
        return {key: getattr(self, key)(user) for key in numbers}

    def _of_the_host(self, key: str) -> str:
        names = (name for name in self.values if name.startswith(f"{key}@"))
        found = (name for name in names if is_host(name.partition("@")[2], self.host))
        return self.values.get(f"{key}@{self.host}") or self.values.get(next(found, ""), "")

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


def _key_of(field: str) -> str:
    return re.split("[:@]", field)[0]


def parse_key(typed: str) -> str:
    return named("KEY", one_of(*STORED_FORM), typed.replace("-", "_"))


def parse_field(typed_key: str, typed_user: str | None, host: str | None = None) -> tuple[str, str]:
    """The key, and its field in `Policy.values`."""
    key = parse_key(typed_key)
    if key in FOR_A_HOST:
        if typed_user is not None or not host:
            raise BadRequest(f"{key} is a rule of one host", "give --host NAME, and no --user")
        return key, f"{key}@{host}"
    if host is not None:
        raise BadRequest(f"{key} is the same on every host", "leave --host out")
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
    if not (users := re.findall(r"[^\s,;]+", text)):
        raise BadRequest("the list is empty", "name some users, or use `admit policy unset`")
    return ",".join(dict.fromkeys(map(parse_label, users)))


def _or_unlimited(parse: Callable[[str], object]) -> Callable[[str], str]:
    return lambda text: UNLIMITED if text.strip().lower() == UNLIMITED else str(parse(text))


STORED_FORM: dict[str, Callable[[str], str]] = {
    "max_gpus": _or_unlimited(_gpus),
    "max_reserve": _or_unlimited(parse_duration),
    "max_ahead": _or_unlimited(parse_duration),
    "hold_after": lambda text: str(parse_duration(text)),
    "idle_timeout": _or_unlimited(parse_limit),
    "half_life": _or_unlimited(parse_period),
    "weight": _weight,
    "promote_after": _or_unlimited(parse_period),
    "default_time": _or_unlimited(parse_limit),
    "max_time": _or_unlimited(parse_limit),
    "keep_history": _or_unlimited(_time_to_keep),
    "admins": _users,
    "owners": _users,
    "guests": one_of(PREEMPTIBLE_ONLY, UNLIMITED),
}
"""For each key, how a value as typed becomes the value in Redis."""
