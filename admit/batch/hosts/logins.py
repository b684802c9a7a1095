"""Logins to many hosts: how many may crowd a gateway, and how long the last may take."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence

from admit.errors import AdmitError
from admit.util.spawning import answer_of

MOST_AT_A_GATEWAY = 8
"""By default an sshd drops connections, other people's too, once 10 have yet to log in."""
_TURN_SECONDS = 2.0
"""A login that has taken so long is past the gateway, and waits for a host that may be down."""
ENOUGH_HOSTS = 8
"""A job that so many will queue loses little by doing without one more."""
LEAST_PATIENCE_SECONDS = 3.0


class Turns:
    """The logins that may be crowding a gateway. Any thread may use it."""

    def __init__(self) -> None:
        self._taken_at: dict[object, float] = {}
        self._lock = threading.Lock()

    def take(self, login: object, now: float) -> bool:
        """Give a login a turn, if there is one."""
        with self._lock:
            self._taken_at = {k: at for k, at in self._taken_at.items() if now < at + _TURN_SECONDS}
            if has_room := len(self._taken_at) < MOST_AT_A_GATEWAY:
                self._taken_at[login] = now
            return has_room

    def give_up(self, login: object) -> None:
        with self._lock:
            self._taken_at.pop(login, None)


def is_direct(ssh: Sequence[str], address: str) -> bool:
    """Whether ssh says that it would reach a host through no gateway."""
    with contextlib.suppress(AdmitError):
        lines = answer_of(*ssh, "-G", "--", address, seconds=_TURN_SECONDS).splitlines()
        options = {line.partition(" ")[0] for line in lines}
        return "hostname" in options and not options & {"proxyjump", "proxycommand"}
    return False


class RollCall:
    """The hosts that are offered one submission. Any thread may use it.

    In a large lab some host is always down, and every submit would wait for it. So once enough have
    agreed, the rest get as long as those took, counted from the latest to agree.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began_at = clock, clock()
        self._agreed_at: list[float] = []

    def note_agreement(self) -> None:
        self._agreed_at.append(self._clock())

    def deadline(self, called_at: float) -> float:
        """By when a host must first answer, if its login began at this time."""
        if len(self._agreed_at) < ENOUGH_HOSTS:
            return math.inf
        patience = max(self._agreed_at[ENOUGH_HOSTS - 1] - self._began_at, LEAST_PATIENCE_SECONDS)
        return max(self._agreed_at[-1], called_at) + patience
