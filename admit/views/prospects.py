"""Choosing the hosts that get a job, from the pool's status."""

from collections import Counter
from collections.abc import Sequence

from admit.model.request import Request
from admit.planner.holdings import FREE
from admit.planner.hosts import Running, prospect
from admit.views.schema import HostStatus, Status


def by_prospects(
    addresses: Sequence[str], request: Request, status: Status, now: float
) -> list[str]:
    """The addresses, with those where the request may start soonest first, and the silent last."""
    hosts, fewest = {host.host: host for host in status.hosts}, request.fewest or 1
    usual_size = max([fewest, *(len(host.devices) for host in status.hosts)])
    queued = Counter[str]()
    for waiter in status.queue:
        queued[waiter.host] += waiter.count * (request.preemptible or not waiter.preemptible)

    def sort_key(address: str) -> tuple[bool, tuple[float, int]]:
        name = address.rpartition("@")[2]
        host = hosts.get(name) or HostStatus(name, None, [], None, silent=False)
        free = [device for device in host.devices if device.state == FREE]
        kept = sum(bool(device.kept_for) for device in free)
        # With no exporter only its leases are known, so it is taken to be as large as any.
        unkept = len(free) - kept if host.read_at else usual_size - len(host.devices)
        running = _running(host, request, now)
        return host.silent, prospect(fewest, unkept, kept, running, queued[name], now)

    return sorted(addresses, key=sort_key)


def _running(host: HostStatus, request: Request, now: float) -> list[Running]:
    """The first lease of each device. One that the request could preempt is as good as ended."""
    first = [device.leases[0] for device in host.devices if device.leases]
    sizes = Counter(lease.id for lease in first)
    return [
        Running(
            sizes[lease.id],
            lease.started_at or now,
            now if lease.preemptible and not request.preemptible else lease.ends_by,
        )
        for lease in {lease.id: lease for lease in first}.values()
    ]
