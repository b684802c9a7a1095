"""Turning a request into a waiter's claim: its pool, its parent, and whether it can ever be met."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from admit.claim import JOB, Claim, current_user, new_id
from admit.device import Device
from admit.errors import Impossible, StoreDown
from admit.gpu.visible import VISIBLE, indices_are_ambiguous, visible_devices
from admit.host.processes import pid_namespace
from admit.machine import Machine
from admit.planner import usage
from admit.planner.plan import QUOTA_SLACK
from admit.planner.selection import eligible
from admit.policy import Policy
from admit.request import Request
from admit.text import Say, quoted
from admit.units import format_duration

LEASE = "ADMIT_LEASE"


@dataclass
class Asker:
    """What about the asking process bears on its request."""

    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    kind: str = JOB
    sweep: str | None = None
    reachable: Mapping[str, int] | None = None
    """If CUDA has started here, the only UUIDs it can use."""
    own_pids: tuple[int, ...] = ()
    workers_of: int | None = None
    own_leases: Sequence[Claim] = ()
    """Those that this thread holds, and so could never wait out."""
    on_wake: Callable[[], None] = lambda: None
    """Called each time that the waiter wakes. It may raise, to end the wait."""
    on_wait: Say | None = None
    """Gets the lines that say why it waits, in place of the machine's `say`."""


def new_claim(machine: Machine, request: Request, asker: Asker, parent: Claim | None) -> Claim:
    return Claim(
        new_id(),
        kind=asker.kind,
        user=current_user(),
        host=machine.settings.host,
        name=request.name,
        since=time.time(),
        request=request,
        ancestors=(*parent.ancestors, parent.id) if parent else (),
        token=parent.token if parent else "",
        folder=machine.folder.identity,
        namespace=machine.namespace,
        ttl=machine.settings.ttl,
        pid=os.getpid(),
        holder_pid=os.getpid(),
        pid_namespace=pid_namespace(),
        own_pids=asker.own_pids,
        workers_of=asker.workers_of,
        sweep=asker.sweep,
    )


def find_parent(machine: Machine, asker: Asker) -> Claim | None:
    if not (parent_id := asker.environment.get(LEASE, "").strip()):
        return None
    listing = machine.folder.scan()
    if parent_id in listing.holders:
        return listing.holders[parent_id].claim
    if machine.namespace and parent_id not in listing.dead:  # passed into a container, perhaps
        with contextlib.suppress(StoreDown):
            found = machine.registry.find([parent_id]).get(parent_id)
            if found and found.claim.holds_lease:
                return found.claim
    raise parent_has_ended(parent_id)


def parent_has_ended(parent_id: str) -> Impossible:
    return Impossible(
        f"{LEASE} names {quoted(parent_id)}, which has ended; to ask afresh, run "
        f"`unset {LEASE} {VISIBLE}`"
    )


def candidates(
    request: Request, asker: Asker, parent: Claim | None, devices: Sequence[Device], host: str
) -> list[Device]:
    """The devices that the request may wait for, or raise Impossible."""
    inherited = asker.environment.get(VISIBLE)
    if asker.reachable is not None:
        pool = [device for device in devices if device.uuid in asker.reachable]
        pool_name = "the list that CUDA fixed when it started in this process"
    elif inherited is not None:
        pool, pool_name = visible_devices(inherited, devices), f"{VISIBLE}={quoted(inherited)}"
    else:
        pool, pool_name = list(devices), host
    if parent:
        pool = [device for device in pool if parent.covers(device.uuid)]
        pool_name = f"the enclosing lease {parent.id} ({LEASE})"
    found = eligible(request, pool, pool_name)

    if parent and request.share and parent.request.share:
        room = min(usage.declared_bytes(parent, device) for device in found)
        if any(request.share.bytes_of(device.capacity or 0) > room for device in found):
            raise Impossible(f"{pool_name} is a share of {parent.request.share}; ask for less")
    mine = [c for c in asker.own_leases if not (c.request.share and request.share)]
    others = [device for device in found if not any(claim.covers(device.uuid) for claim in mine)]
    if mine and len(others) < (request.fewest or len(found)):
        raise Impossible(
            f"this would wait for lease {mine[0].id}, which this thread holds; release it first"
        )
    return found


def warn_of_ambiguity(machine: Machine, asker: Asker) -> None:
    if indices_are_ambiguous(asker.environment, machine.probe.devices):
        machine.say(
            f"reading {VISIBLE} as nvidia-smi's indices, which on mixed cards may not be CUDA's; "
            "set CUDA_DEVICE_ORDER=PCI_BUS_ID to be sure"
        )


def check_policy(claim: Claim, found: Sequence[Device], policy: Policy) -> None:
    """Refuse at once what the pool's rules would never allow."""
    if claim.request.priority == "high" and not policy.is_admin(claim.user):
        raise Impossible(f"only {', '.join(policy.admins)} may use --priority high; leave it out")
    if claim.parent or (limit := policy.max_gpus(claim.user)) is None:
        return
    fewest = claim.request.fewest or (1 if found[0].kind == "mig" else len(found))
    least = sum(sorted(usage.weight(claim, device) for device in found)[:fewest])
    if least > limit + QUOTA_SLACK:
        raise Impossible(
            f"that is {least:.3g} GPUs, above {claim.user}'s quota of {limit:g}; ask for less, "
            "or ask an admin to raise max_gpus"
        )


def check_reservation(seconds: float, policy: Policy) -> None:
    limit = policy.max_reserve(current_user())
    if limit is not None and seconds > limit:
        raise Impossible(
            f"a reservation may last at most {format_duration(limit)} here; ask for less, "
            "or ask an admin to raise max_reserve"
        )
