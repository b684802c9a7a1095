"""Whose processes are on a device: its holders', intruders', or outsiders'."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from admit.claims.attribution import pid_namespace, user_of
from admit.model.claim import Claim
from admit.model.device import Device, Process, is_overlooked

UNKNOWN_USER = "unknown"


class Use(NamedTuple):
    memory_by_user: Counter[str]
    outside_by_user: Counter[str]
    intruders: int | None
    """None where a holder's processes can't be told from others'."""


def use_of(device: Device, holders: Sequence[Claim], own_pids: Collection[int], busy: bool) -> Use:
    """Sum a device's memory by user. Its processes must have been attributed to `holders`."""
    users = {claim.id: claim.user for claim in holders}
    # A holder in a container of its own knows its processes by other numbers.
    traceable = all(claim.pid_namespace in (None, pid_namespace()) for claim in holders)
    everyone, outside, strangers = Counter[str](), Counter[str](), 0
    for process in device.processes or ():
        user = users.get(process.claim or "") or user_of(process.pid) or UNKNOWN_USER
        everyone[user] += _memory_of(process, device)
        if not (process.claim or is_overlooked(process) or process.pid in own_pids) and traceable:
            outside[user] += _memory_of(process, device)
            strangers += 1
    if busy and not outside:  # memory in use, by processes that can't be seen from here
        outside[UNKNOWN_USER] = device.memory_used or 0
    return Use(everyone, outside, strangers if traceable and device.processes is not None else None)


def _memory_of(process: Process, device: Device) -> int:
    """A process's memory. Where the driver doesn't say, an equal part of the unexplained."""
    if process.memory is not None:
        return process.memory
    sizes = [other.memory for other in device.processes or ()]
    return max((device.memory_used or 0) - sum(filter(None, sizes)), 0) // sizes.count(None)
