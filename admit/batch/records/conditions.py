"""A submitter's resource limits, niceness and groups, and giving them to a job.

A process can't raise a hard limit, be less nice or change its groups. So jobs that differ in those
have different runners, each started by a shell that had them.
"""

import contextlib
import os
import resource
from collections.abc import Callable, Iterable
from dataclasses import replace

from admit.model.job import Conditions, Limit

FATAL = "as", "cpu", "data", "fsize"
"""The limits that end a program or cut its output, and that are seldom set."""
_TRAVELLING = (*FATAL, "core", "nofile", "stack")
"""The others are sized to their host."""
_NAMES = (*_TRAVELLING, "memlock", "msgqueue", "nice", "nproc", "rss", "rtprio", "sigpending")
_NUMBERS = {name: getattr(resource, f"RLIMIT_{name.upper()}") for name in _NAMES}
_AS_GOOD_AS_UNLIMITED = 2**53


def present_conditions() -> Conditions:
    limits = (Limit(name, *map(_stored, resource.getrlimit(n))) for name, n in _NUMBERS.items())
    groups = os.getegid(), *sorted(set(os.getgroups()) - {os.getegid()})
    return Conditions(tuple(limits), os.nice(0) + 20, groups)


def what_a_runner_needs(conditions: Conditions) -> object:
    """The part of them that a job can only inherit."""
    return (
        [limit.hard for limit in conditions.limits],
        conditions.niceness_plus_20,
        conditions.groups,
    )


def conditions_on_arrival(senders: Conditions) -> Conditions:
    """A job's conditions on the host that it was sent to, as far as that host's login allows."""
    own, soft = present_conditions(), {limit.name: limit.soft for limit in senders.limits}
    limits = (
        replace(limit, soft=_least(soft.get(limit.name), limit.hard))
        if limit.name in _TRAVELLING
        else limit
        for limit in own.limits
    )
    niceness = max(own.niceness_plus_20, senders.niceness_plus_20)
    return Conditions(tuple(limits), niceness, own.groups)


def out_of_reach(limits: Iterable[Limit]) -> list[str]:
    """The names of the soft limits that are above this process's hard ones."""
    hard = {name: _stored(resource.getrlimit(number)[1]) for name, number in _NUMBERS.items()}
    return [one.name for one in limits if _least(one.soft, hard.get(one.name)) != one.soft]


def what_it_cannot_have(wanted: Conditions) -> list[str]:
    """In words, what a job that this process starts would lack."""
    own = present_conditions()
    lacks = [f"{name} limit" for name in out_of_reach(wanted.limits)]
    lacks += ["niceness"] * (own.niceness_plus_20 > wanted.niceness_plus_20)
    has_groups = own.groups[:1] == wanted.groups[:1] and set(own.groups) >= set(wanted.groups)
    return lacks + ["groups"] * (not has_groups)


def way_to(wanted: Conditions) -> Callable[[], None] | None:
    """What a job's process calls to come as near to them as it can. None if it has them."""
    own = present_conditions()
    if (own.limits, own.niceness_plus_20) == (wanted.limits, wanted.niceness_plus_20):
        return None
    hard = {limit.name: limit.hard for limit in own.limits}

    def take_on() -> None:
        for limit in wanted.limits:
            values = (_least(value, hard.get(limit.name)) for value in (limit.soft, limit.hard))
            soft, most = (resource.RLIM_INFINITY if value is None else value for value in values)
            with contextlib.suppress(KeyError, ValueError, OSError):
                resource.setrlimit(_NUMBERS[limit.name], (soft, most))
        with contextlib.suppress(OSError):
            os.nice(wanted.niceness_plus_20 - own.niceness_plus_20)

    return take_on


def lift_fatal_limits() -> None:
    """Free a runner from the soft limits of whichever shell started it."""
    for number in map(_NUMBERS.__getitem__, FATAL):
        resource.setrlimit(number, (resource.getrlimit(number)[1],) * 2)


def _stored(limit: int) -> int | None:
    return limit if 0 <= limit < _AS_GOOD_AS_UNLIMITED else None


def _least(one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else min(one, other)
