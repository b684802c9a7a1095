"""Whether a request can ever be met here, and which devices it may wait for."""

from collections.abc import Iterable, Sequence

from admit.admission.request_context import RequestContext
from admit.errors import Impossible
from admit.gpu.visible import VISIBLE, indices_are_ambiguous, visible_devices
from admit.machine.machine import Machine
from admit.model.claim import LEASE, Claim
from admit.model.device import Device
from admit.model.request import Request
from admit.planner import usage
from admit.planner.selection import eligible
from admit.util.text import quoted


def candidates(
    request: Request,
    context: RequestContext,
    parent: Claim | None,
    devices: Sequence[Device],
    host: str,
) -> list[Device]:
    """The devices that the request may wait for, or raise Impossible."""
    inherited = context.environment.get(VISIBLE)
    if context.reachable is not None:
        allowed = [device for device in devices if device.uuid in context.reachable]
        scope = "the list that CUDA fixed when it started in this process"
    elif inherited is not None:
        allowed, scope = visible_devices(inherited, devices), f"{VISIBLE}={quoted(inherited)}"
    else:
        allowed, scope = list(devices), host
    if parent:
        allowed = [device for device in allowed if parent.covers(device.uuid)]
        scope = f"the enclosing lease {parent.id} ({LEASE})"
    try:
        found = eligible(request, allowed, scope)
    except Impossible as refusal:
        if parent and context.no_nest_option and _could_serve(request, devices, host):
            fix = f"{refusal.fix}; {context.no_nest_option} asks outside that lease"
            raise Impossible(refusal.cause, fix) from None
        if inherited is None or parent or context.reachable is not None:
            raise
        eligible(request, devices, host)  # raises if the variable is not what is in the way
        raise Impossible(refusal.cause, f"unset {VISIBLE}, which was inherited") from None

    if parent and request.share and parent.request.share:
        room = min(usage.declared_bytes(parent, device) for device in found)
        if any(request.share.bytes_of(device.capacity or 0) > room for device in found):
            raise Impossible(f"{scope} is a share of {parent.request.share}", "ask for less")
    if context.leases_around:
        found = _beside_enclosing(request, context, found)
    mine = [c for c in context.own_leases if not (c.request.share and request.share)]
    others = [device for device in found if not any(claim.covers(device.uuid) for claim in mine)]
    if mine and len(others) < (request.fewest or len(found)):
        raise Impossible(
            f"this would wait for lease {mine[0].id}, which this thread holds", "release it first"
        )
    return found


def _could_serve(request: Request, devices: Sequence[Device], host: str) -> bool:
    try:
        return bool(eligible(request, devices, host))
    except Impossible:
        return False


def _beside_enclosing(
    request: Request, context: RequestContext, found: list[Device]
) -> list[Device]:
    """The devices that a `no_nest` request can get while the leases around it last."""
    ids = {claim.id for claim in context.leases_around}
    outermost = [claim for claim in context.leases_around if ids.isdisjoint(claim.ancestors)]
    others = [device for device in found if not _is_in_the_way(outermost, request, device)]
    if len(others) < (request.fewest or 1):
        raise Impossible(
            f"this would wait for lease {context.leases_around[0].id}, which it runs inside",
            f"ask for less, or leave out {context.no_nest_option} to draw from that lease",
        )
    return others


def _is_in_the_way(leases: Sequence[Claim], request: Request, device: Device) -> bool:
    """Whether these leases alone leave no room for the request on this device."""
    here = [claim for claim in leases if claim.covers(device.uuid)]
    if not here or not request.share:
        return bool(here)
    capacity = device.capacity or 0
    taken = sum(usage.declared_bytes(claim, device) for claim in here)
    return taken + request.share.bytes_of(capacity) > capacity


def warn_of_ambiguity(machine: Machine, context: RequestContext) -> None:
    """Warn if inherited indices may mean other cards to CUDA than they do to admit."""
    if indices_are_ambiguous(context.environment, machine.probe.devices):
        machine.say(
            f"reading {VISIBLE} as nvidia-smi's indices, which on mixed cards may not be CUDA's; "
            "set CUDA_DEVICE_ORDER=PCI_BUS_ID to be sure"
        )


def warn_of_missed_pool(machine: Machine, claims: Iterable[Claim]) -> None:
    if warning := missed_pool(machine, claims):
        machine.say(f"warning: {warning}")


def missed_pool(machine: Machine, claims: Iterable[Claim]) -> str | None:
    """A warning for a user with no Redis on a host whose other claims are in one."""
    if machine.has_redis or not (pooled := next((c for c in claims if c.namespace), None)):
        return None
    fix = machine.way_to_join() or "copy redis_url from their config file"
    return (
        f"{pooled.user}'s claim on this host is in a Redis pool, and you have no redis_url, so "
        f"your jobs keep its rules but are not in its reports; {fix}"
    )
