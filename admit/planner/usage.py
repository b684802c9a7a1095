"""What a reading says about who is using a device."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from admit.model.claim import Claim
from admit.model.device import Device, Process, is_overlooked
from admit.model.request import Request
from admit.util.units import GIB, MIB, format_size

IDLE_MEMORY = 500 * MIB
# Drivers too old to report their reserve may count it as used.
_UNREPORTED_RESERVE = 1 * GIB
_LARGEST_DESKTOP = 2 * GIB
# From this utilisation, a graphics program is a renderer or a game, and no idle desktop.
_RENDERING = 0.5
BY_OUTSIDER = "in use outside admit by pid"


def outside_use(device: Device, request: Request, own_pids: Collection[int] = ()) -> str | None:
    """Why a device that no claim holds is too busy for this request, if it is."""
    processes = device.processes or ()
    own = [process for process in processes if process.pid in own_pids]
    ignored = [p for p in processes if p.ignored and p.pid not in own_pids]
    others = [p for p in processes if not p.ignored and p.pid not in own_pids]
    workers = [process for process in others if not is_overlooked(process)]
    if device.exclusive_process:  # whoever has the one context is in the way
        workers += [process for process in ignored if "C" in process.lists]
    used = device.memory_used
    if used is not None:
        unknown_own = any(process.memory is None for process in own)
        used = None if unknown_own else used - _memory_of(own) - _memory_of(ignored)

    if request.max_used is not None and used is not None and not device.exclusive_process:
        if used > request.max_used.bytes_of(device.memory_total or 0):
            return _in_use_by(workers) if workers else f"over {request.max_used} of memory in use"
    elif workers:
        return _in_use_by(workers)
    elif others and not own and (device.utilization or 0) >= _RENDERING:
        return _in_use_by(others)
    elif used is not None:
        if device.untraced_memory:
            used = min(used, _memory_of(others))
        allowed = IDLE_MEMORY + (_UNREPORTED_RESERVE if _may_count_reserve(device) else 0)
        if used - min(_memory_of(others), _LARGEST_DESKTOP) > allowed:
            return f"over {format_size(allowed)} of memory in use outside admit"

    if request.max_util is not None:
        if device.utilization is None:
            return "utilisation unknown"
        if device.utilization > request.max_util:
            return f"over {request.max_util:.0%} utilisation"
    return None


def may_be_left_over(device: Device, request: Request, own_pids: Collection[int]) -> bool:
    """Whether it is busy with no live process to show for it, as just after a job's end."""
    # Under gVisor every process is listed as pid 1, which never ends.
    others = (p for p in device.processes or () if p.pid not in own_pids and p.pid != 1)
    if device.fault or any(process.name and not is_overlooked(process) for process in others):
        return False
    return any(outside_use(device, asked, own_pids) for asked in (request, Request()))


def held_whole(holders: Sequence[Claim], ancestors: Collection[str] = ()) -> set[str]:
    """The UUIDs of the devices that are leased whole, so that reading them is of no use.

    `ancestors` are the ids of the leases that the requester is nested in, which are not in its way.
    """
    rivals = (c for c in holders if c.holds_lease and not c.share_bytes and not c.parent)
    return {uuid for claim in rivals if claim.id not in ancestors for uuid in claim.devices}


def room_for_shares(device: Device, shares: Sequence[Claim], context: Claim) -> int:
    """The bytes left once each share has the greater of what it declared and what it uses."""
    capacity = device.capacity or 0
    unexplained = device.memory_used or device.system_memory_used or 0
    if device.untraced_memory:
        unexplained = min(unexplained, _memory_of(device.processes or ()))
    by_process: defaultdict[object, list[Claim]] = defaultdict(list)
    for share in shares:  # one process's memory can't be divided among its shares
        by_process[share.processes.pid_namespace, share.processes.pid or share.id].append(share)
    taken = unseen = 0
    untraceable = _memory_of([p for p in device.processes or () if p.is_untraceable])
    for alike in by_process.values():
        declared = sum(declared_bytes(share, device) for share in alike)
        used = sum(used_by(share, device) for share in alike)
        taken += max(declared, used)
        unexplained -= used
        if alike[0].processes.pid_namespace != context.processes.pid_namespace:
            unseen += declared  # its processes can't be told apart from here
        elif not used:  # NVML may list its processes under other pids
            unseen += min(declared, untraceable)
            untraceable -= min(declared, untraceable)
    unexplained -= sum(
        p.memory or 0 for p in device.processes or () if p.pid in context.processes.own_pids
    )
    if not any(process.claim is None for process in device.processes or ()):
        # Per-process figures never quite add up to the device's.
        unexplained -= min(IDLE_MEMORY, capacity // 100)
    return capacity - taken - max(unexplained - unseen, 0)


def declared_bytes(claim: Claim, device: Device) -> int:
    """A share's memory on this device; all of it for any other claim."""
    capacity = device.capacity or 0
    return claim.request.share.bytes_of(capacity) if claim.request.share else capacity


def used_by(claim: Claim, device: Device) -> int:
    return sum(p.memory or 0 for p in device.processes or () if p.claim == claim.id)


def weight(claim: Claim, device: Device) -> float:
    """How much of a GPU the claim has by holding this device."""
    if claim.request.share and device.capacity:
        return device.fraction * declared_bytes(claim, device) / device.capacity
    return device.fraction


def _memory_of(processes: Sequence[Process]) -> int:
    return sum(process.memory or 0 for process in processes)


def _may_count_reserve(device: Device) -> bool:
    return device.memory_reserved is None and device.processes is not None


def _in_use_by(processes: Sequence[Process]) -> str:
    more = " and others" if len(processes) > 1 else ""
    return f"{BY_OUTSIDER} {min(process.pid for process in processes)}{more}"
