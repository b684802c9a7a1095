"""The process that makes a request, as far as that bears on the request."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field
from typing import NamedTuple

from admit.model.claim import JOB, Claim
from admit.util.data import Mutable
from admit.util.text import Say


class Submitted(NamedTuple):
    """The submitted job that a runner asks for."""

    job: str
    since: float
    """When it was first ready to start, which is its place in the queue."""
    like_it: int
    """How many jobs the wait stands for, this one included."""
    is_offered: bool = False
    may_keep: bool = True


class Avoidance(NamedTuple):
    """The cards on which a request's work has failed; see `Wait`."""

    avoids: tuple[str, ...] = ()
    shuns: tuple[str, ...] = ()
    """The worst first."""
    may_go_elsewhere: bool = False
    """Whether another host has the work too. If not, it shuns cards only if enough are left."""


class RequestContext(Mutable):
    """The facts about the asking process that bear on its request, and its callbacks."""

    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    kind: str = JOB
    sweep: str | None = None
    reachable: Collection[str] | None = None
    """The only UUIDs that it can use, if CUDA has started here or its workers are tied to some."""
    own_pids: tuple[int, ...] = ()
    workers_of: int | None = None
    own_leases: Sequence[Claim] = ()
    """The leases that this thread or task holds. It would wait for their devices for ever."""
    leases_around: Sequence[Claim] = ()
    """For `no_nest`, the leases that it is asked from. They won't end while it waits either."""
    no_nest_option: str | None = "--no-nest"
    """How the requester would write `no_nest`. None if it means to be nested."""
    on_wake: Callable[[], None] = lambda: None
    """Called each time that the waiter wakes. It may raise, to end the wait."""
    on_wait: Say | None = None
    """Gets the lines that say why it waits, in place of the machine's `say`."""
    submitted: Submitted | None = None
    avoidance: Avoidance = field(default_factory=Avoidance)
    more_trials: int = 0
    oldest_at: float | None = None
    """For a wait that takes the place of another, that one's `Claim.oldest_at`."""
