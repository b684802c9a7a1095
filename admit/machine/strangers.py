"""Finding the processes that are on a device with no lease of it, and whose they are."""

import time
from collections.abc import Sequence

from admit.claims.attribution import job_of, pid_namespace, user_of
from admit.model.claim import CONTEXT, Claim
from admit.model.device import Device, Process, is_overlooked
from admit.model.readings import Stranger
from admit.model.request import Request
from admit.planner import usage
from admit.util.processes import started_at

MOST_ON_A_DEVICE = 16
"""Only so many are named, largest first, since each host's readings are stored in Redis."""
_LINGERS_SECONDS = 10.0
"""For how long the driver may go on listing a job that has ended."""


def find_strangers(devices: Sequence[Device], holders: Sequence[Claim]) -> list[Stranger]:
    """The outside use and the intruders on devices whose processes have been attributed."""
    leases = [claim for claim in holders if claim.holds_lease]
    found = []
    for device in devices:
        largest_first = sorted(unleased(device, holders), key=lambda p: (-(p.memory or 0), p.pid))
        for process in largest_first[:MOST_ON_A_DEVICE]:
            job = job_of(process.pid, leases)
            found.append(
                Stranger(
                    device=device.uuid,
                    pid=process.pid,
                    user=job.user if job else user_of(process.pid),
                    program=process.name,
                    memory=process.memory,
                    started_at=started_at(process.pid),
                    strayed_from=job.id if job else None,
                )
            )
    return found


def unleased(device: Device, holders: Sequence[Claim]) -> list[Process]:
    """The device's processes that belong to none of its leases, and that count as use of it."""
    leases = [claim for claim in holders if claim.holds_lease and claim.covers(device.uuid)]
    if not device.processes or not can_tell_apart(leases):
        return []
    # A holder is no intruder, nor is the context that a worker has left for its siblings.
    excused = [*leases, *(c for c in holders if c.kind == CONTEXT)] if leases else []
    own_pids = {pid for claim in excused for pid in claim.processes.own_pids}
    others = [p for p in device.processes if not p.claim and p.pid not in own_pids]
    if leases and _may_explain_the_untraceable(leases, device):
        others = [process for process in others if not process.is_untraceable]
    workers = [process for process in others if not is_overlooked(process)]
    if workers or leases or not usage.outside_use(device, Request(max_used=device.max_used)):
        return workers
    return [process for process in others if not process.ignored]  # a renderer, or a huge desktop


def _may_explain_the_untraceable(leases: Sequence[Claim], device: Device) -> bool:
    """Whether a process with no telling pid may be a lease's own, or the job's before it.

    If each lease has long had a process that NVML numbers truly, it is from another container.
    """
    seen, now = {process.claim for process in device.processes or ()}, time.time()
    outermost = [lease for lease in leases if not lease.parent] or leases
    return any(
        c.id not in seen or now - (c.started_at or now) < _LINGERS_SECONDS for c in outermost
    )


def can_tell_apart(leases: Sequence[Claim]) -> bool:
    """Whether their processes can be known here. One in a container has other numbers for them."""
    return all(claim.processes.pid_namespace in (None, pid_namespace()) for claim in leases)
