"""Which of the hosts that wait for a job keeps devices for it, preempts for it, and runs it.

The rules are those of a submitted job, in `planner/hosts.py`. Here the near end settles what Redis
settles there, since it hears from every host.
"""

from collections.abc import Mapping
from typing import NamedTuple

from admit.planner import hosts

GPU, CPU = "gpu", "cpu"


class Readiness(NamedTuple):
    """What a host has last said. One that is still being called has the defaults."""

    bid: int | None = None
    should_preempt: bool = False
    ready_on: str | None = None
    """`GPU` if it holds devices for the job, and `CPU` if it has given up and could fall back."""


def host_to_start(by_host: Mapping[str, Readiness]) -> str | None:
    """One with devices or, once every host has given up on those, any."""
    ready = {readiness.ready_on: host for host, readiness in reversed(list(by_host.items()))}
    return ready.get(GPU) or (ready[CPU] if ready.keys() == {CPU} else None)


def host_to_preempt(by_host: Mapping[str, Readiness]) -> str | None:
    return next((host for host, readiness in by_host.items() if readiness.should_preempt), None)


def host_to_keep(user: str, by_host: Mapping[str, Readiness]) -> str | None:
    bids = {host: found.bid for host, found in by_host.items() if found.bid is not None}
    return hosts.keeping_host(user, bids)
