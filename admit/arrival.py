"""Turning a request into a waiter's claim: its pool, its parent, and whether it can ever be met."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from admit import clock
from admit.claim import JOB, LEASE, Claim, current_user, new_id
from admit.device import Device
from admit.errors import Impossible, StoreDown
from admit.gpu.visible import VISIBLE, indices_are_ambiguous, visible_devices
from admit.host.processes import lineage, pid_namespace
from admit.machine import Machine
from admit.planner import usage
from admit.planner.plan import QUOTA_SLACK
from admit.planner.selection import eligible
from admit.policy import Policy
from admit.request import Request
from admit.text import Say, quoted
from admit.units import format_duration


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
    if request.max_used is None:
        request = replace(request, max_used=machine.settings.max_used)
    return Claim(
        new_id(),
        kind=asker.kind,
        user=current_user(),
        host=machine.settings.host,
        name=request.name,
        since=time.time(),
        booted_at=clock.booted_at(),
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


def also_holds(claim: Claim, asker: Asker, held: Sequence[Claim]) -> tuple[str, ...]:
    """The ids of the leases that may not end until this request is met.

    They are this thread's, and those of jobs that this process is part of. Another thread's counts
    unless it was itself taken beside a lease, or a pool of threads could pass the queue for ever.
    """
    here = [c for c in held if c.holds_lease and c.pid_namespace == claim.pid_namespace]
    here = [c for c in here if c.id not in claim.ancestors]
    above = set(lineage(os.getppid())) if here else set()
    of_this_thread = {lease.id for lease in asker.own_leases}
    return tuple(
        c.id
        for c in here
        if c.pid in above
        or c.id in of_this_thread
        or (c.pid == claim.pid and c.sweep is None and not c.also_holds)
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
    try:
        found = eligible(request, pool, pool_name)
    except Impossible as refusal:
        if inherited is None or parent or asker.reachable is not None:
            raise
        eligible(request, devices, host)  # this refusal, if there is one, has the true cause
        raise Impossible(f"{refusal.cause}; unset {VISIBLE}, which was inherited") from None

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


def warn_of_missed_pool(machine: Machine, claims: Iterable[Claim]) -> None:
    if warning := missed_pool(machine, claims):
        machine.say(f"warning: {warning}")


def missed_pool(machine: Machine, claims: Iterable[Claim]) -> str | None:
    """A warning for a user with no Redis on a host whose other claims are in one."""
    if machine.namespace or not (pooled := next((c for c in claims if c.namespace), None)):
        return None
    return (
        f"{pooled.user}'s claim on this host is in a Redis pool, and you have no redis_url, so "
        "your jobs are outside its rules and reports; copy redis_url from their config file"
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
