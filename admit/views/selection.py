"""The part of a status that `--user`, `--host` and `--free` leave."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace

from admit.errors import BadRequest
from admit.planner.holdings import FREE
from admit.util.host_names import is_host
from admit.util.text import choose_from, quoted
from admit.views.schema import DeviceStatus, Status, SweepSummary

_MOST_SUGGESTED = 10


def of_hosts(status: Status, names: Sequence[str]) -> Status:
    """The status of these hosts alone. Raises BadRequest for a name that it doesn't have."""
    known = [host.host for host in status.hosts]
    hosts = {host for name in names for host in _hosts_named(name, known)}
    return Status(
        [host for host in status.hosts if host.host in hosts],
        [waiter for waiter in status.queue if waiter.host in hosts],
        [runner for runner in status.runners if runner.host in hosts],
        [drain for drain in status.drains if drain.host in hosts],
        sweeps_on(hosts, status.sweeps),
        [held for held in status.held if hosts.intersection(held.hosts)],
        [booking for booking in status.bookings if booking.host in hosts],
    )


def sweeps_on(hosts: Set[str], sweeps: Iterable[SweepSummary]) -> list[SweepSummary]:
    """The sweeps of these hosts, and any that has just been submitted and has no host yet."""
    return [
        sweep
        for sweep in sweeps
        if not hosts.isdisjoint(sweep.hosts) or (not sweep.hosts and sweep.state == "stopped")
    ]


def _hosts_named(name: str, known: Sequence[str]) -> list[str]:
    if found := [host for host in known if is_host(name, host)]:
        return found
    fix = choose_from(name, known) if known else ""
    if not fix.endswith("?") and not 0 < len(known) <= _MOST_SUGGESTED:
        fix = "`admit status --all` lists the hosts"
    raise BadRequest(f"the pool has no host {quoted(name)}", fix)


@dataclass(frozen=True)
class Selection:
    """Which devices and requests are wanted: a user's, the free ones, or else all."""

    user: str | None = None
    free: bool = False

    def of(self, status: Status) -> Status:
        """Every host stays in it, though it may be left with no device."""
        if self == EVERYTHING:
            return status
        queue = [waiter for waiter in status.queue if self._is_user(waiter.user)]
        keepers = {waiter.id for waiter in queue}
        return Status(
            [
                replace(host, devices=[d for d in host.devices if self._wants(d, keepers)])
                for host in status.hosts
            ],
            queue,
            [runner for runner in status.runners if self._is_user(runner.user)],
            [drain for drain in status.drains if self._is_user(drain.user)],
            [sweep for sweep in status.sweeps if self._is_user(sweep.user)],
            [held for held in status.held if self._is_user(held.user)],
            [booking for booking in status.bookings if self._is_user(booking.user)],
        )

    def _wants(self, device: DeviceStatus, keepers: set[str]) -> bool:
        if self.free:
            return device.state == FREE and not device.kept_for
        users = (*(lease.user for lease in device.leases), *(s.user for s in device.strangers))
        return device.kept_for in keepers or any(map(self._is_user, users))

    def _is_user(self, user: str | None) -> bool:
        return bool(self.user and user and user.lower() == self.user.lower())


EVERYTHING = Selection()
