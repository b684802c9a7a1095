"""The sweeps that `admit status` and the page list, each with its state."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from admit.machine.machine import Machine
from admit.model.sweep import first_failures
from admit.sweep.condition import GAVE_UP, HELD, ORDER, STOPPED, Condition
from admit.sweep.progress import MOST_SWEEPS
from admit.sweep.state.notice import LINGER_SECONDS, LONG_LINGER_SECONDS, read_notices
from admit.util.host_names import natural_order
from admit.views.runners import held_parts
from admit.views.schema import Status, SweepSummary

_BEAT_SECONDS = 2.0
"""A sweep that is killed has lived for at most so long after it was last heard."""
_Found = tuple[str, str, Condition, Iterable[str], float]
"""A sweep's user, name, condition and hosts, and the seconds since the last word from it."""


def with_sweeps(status: Status, machine: Machine) -> Status:
    """The status with its sweeps, which `views` can't read. Raises StoreDown in an outage.

    A killed sweep's waiter stays in Redis until it lapses, and is left out of the queue here.
    """
    sweeps = summaries(machine)
    gone = {(s.user, s.name): s.heard_at + _BEAT_SECONDS for s in sweeps if s.state == STOPPED}
    queue = [w for w in status.queue if w.since > gone.get((w.user, w.sweep or ""), -1)]
    return replace(status, queue=queue, sweeps=sweeps)


def summaries(machine: Machine) -> list[SweepSummary]:
    """The pool's sweeps and this host's, the unfinished first."""
    parts_held = functools.cache(lambda: held_parts(machine))
    found: dict[tuple[str, str], SweepSummary] = {}
    for one in (*_from_redis(machine), *_from_this_host(machine)):
        if summary := _summary(*one, parts_held):
            found.setdefault((summary.user, summary.name), summary)
    return sorted(found.values(), key=lambda s: (ORDER.index(s.state), s.user, s.name))


def _summary(
    user: str,
    name: str,
    condition: Condition,
    hosts: Iterable[str],
    silent_seconds: float,
    parts_held: Callable[[], dict[tuple[str, str], list[str]]],
) -> SweepSummary | None:
    """None for a sweep that is too old to show."""
    if condition.may_be_held and (held_on := parts_held().get((user, name))):
        condition, hosts = replace(condition, is_held=True), [*hosts, *held_on]
    lingers = LONG_LINGER_SECONDS if condition.state in (GAVE_UP, HELD) else LINGER_SECONDS
    if silent_seconds >= lingers:
        return None
    return SweepSummary(
        user=user,
        name=name,
        state=condition.state,
        reason=condition.reason,
        hosts=sorted({*hosts}, key=natural_order),
        heard_at=round(time.time() - silent_seconds, 3),
        gave_up_on=condition.gave_up_on,
        **condition.counts,
    )


def _from_redis(machine: Machine) -> Iterator[_Found]:
    if not machine.has_redis:
        return
    from admit.store.sweeps import read_details, recent_sweeps

    sweeps = recent_sweeps(machine.connection, LONG_LINGER_SECONDS, MOST_SWEEPS)
    for sweep, details in zip(sweeps, read_details(machine.connection, sweeps), strict=True):
        condition = Condition(
            sweep.counts,
            is_heard=any(runner.is_alive for runner in details.runners),
            is_cancelled=bool(sweep.cancelled_by),
            gave_up=sweep.gave_up,
            failures=first_failures(details.failures),
        )
        hosts = [*sweep.by_host, *(runner.host for runner in details.runners)]
        yield sweep.user, sweep.name, condition, hosts, details.silent_seconds


def _from_this_host(machine: Machine) -> Iterator[_Found]:
    for notice in read_notices(machine.folder)[:MOST_SWEEPS]:
        condition = Condition(
            notice.counts,
            is_heard=notice.alive,
            is_cancelled=notice.cancelled,
            gave_up=notice.gave_up,
            failures=notice.failures,
        )
        yield notice.user, notice.name, condition, [machine.settings.host], notice.silent_seconds
