"""Whose processes are on a device: its holders', intruders', or outsiders'."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from admit.claims.attribution import user_of
from admit.machine.strangers import can_tell_apart, unleased
from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.readings import Stranger

UNKNOWN_USER = "unknown"


class Use(NamedTuple):
    """A device's processes, summed by user. Memory is None where the driver does not give it."""

    memory_by_user: Mapping[str, int | None]
    outside_memory_by_user: Mapping[str, int | None]
    outside_processes_by_user: Counter[str]
    intruders: int | None
    """None where a holder's processes can't be told from others'."""


def use_of(
    device: Device, holders: Sequence[Claim], strangers: Sequence[Stranger], busy: bool
) -> Use:
    """Sum a device's processes, which must have been attributed to the host's `holders`.

    Each of the `strangers` counts for the user that `admit status` names.
    """
    leases = [claim for claim in holders if claim.holds_lease and claim.covers(device.uuid)]
    by_lease = {claim.id: claim.user for claim in leases}
    by_pid = {stranger.pid: stranger.user for stranger in strangers}
    processes, outside = device.processes or (), unleased(device, holders)
    users = {
        p.pid: by_lease.get(p.claim or "") or by_pid.get(p.pid) or user_of(p.pid) or UNKNOWN_USER
        for p in processes
    }
    outside_memory = sum_by_user((users[p.pid], p.memory) for p in outside)
    if busy and not outside:  # memory in use, by processes that can't be seen from here
        outside_memory[UNKNOWN_USER] = device.memory_used
    is_traceable = device.processes is not None and can_tell_apart(leases)
    return Use(
        memory_by_user=sum_by_user((users[p.pid], p.memory) for p in processes),
        outside_memory_by_user=outside_memory,
        outside_processes_by_user=Counter(users[p.pid] for p in outside),
        intruders=len(outside) if is_traceable else None,
    )


def sum_by_user(sizes: Iterable[tuple[str, int | None]]) -> dict[str, int | None]:
    """Each user's total. It is unknown if any part is, since the rest would pass for the whole."""
    totals: dict[str, int | None] = {}
    for user, size in sizes:
        before = totals.get(user, 0)
        totals[user] = None if before is None or size is None else before + size
    return totals
