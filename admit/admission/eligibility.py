"""Whether a request can ever be met here, and which devices it may wait for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from admit.admission.request_context import RequestContext
from admit.errors import Impossible
from admit.gpu.visible import VISIBLE, indices_are_ambiguous, visible_devices
from admit.machine.machine import Machine
from admit.machine.owners import check_guest, is_at_home
from admit.model.claim import LEASE, Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.model.request import Request
from admit.planner import usage
from admit.planner.quota import QUOTA_SLACK
from admit.planner.selection import eligible
from admit.util.text import quoted
from admit.util.units import format_duration
from admit.util.users import current_user

_USUAL_RESERVATION = 3600.0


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


def check_policy(
    claim: Claim, found: Sequence[Device], policy: Policy, context: RequestContext
) -> None:
    """Refuse at once what the pool's rules would never allow."""
    check_guest(claim, policy)
    if claim.request.priority == "high" and not policy.trusts(claim.user):
        raise Impossible(f"only {', '.join(policy.admins)} may use --priority high", "leave it out")
    longest, asked = policy.max_time(claim.user), claim.request.time_limit
    if longest and asked and asked > longest and not claim.is_reservation:
        raise Impossible(
            f"a job may run for at most {format_duration(longest)} here",
            "give a shorter --time-limit, or ask an admin to raise max_time",
        )
    if not claim.is_charged or (limit := policy.max_gpus(claim.user)) is None:
        return
    if is_at_home(claim.user, policy):
        return
    fewest = claim.request.fewest or (1 if found[0].kind == "mig" else len(found))
    least = sum(sorted(usage.weight(claim, device) for device in found)[:fewest])
    if least > limit + QUOTA_SLACK:
        raise Impossible(
            f"that is {least:.3g} GPUs, above {claim.user}'s quota of {limit:g}",
            "ask for less, or ask an admin to raise max_gpus",
        )
    charged = [c for c in context.leases_around if c.is_charged and c.user == claim.user]
    if least + sum(c.weight for c in charged) > limit + QUOTA_SLACK:
        raise Impossible(
            f"with lease {charged[0].id}, which it runs inside, that is above "
            f"{claim.user}'s quota of {limit:g} GPUs",
            f"leave out {context.no_nest_option}, or ask an admin to raise max_gpus",
        )


def with_time_limit(
    request: Request, claim: Claim, parent: Claim | None, policy: Policy
) -> Request:
    """The claim's request, with the pool's time limit if `request`, as asked, has none.

    A reservation has `max_reserve` instead, and work inside a job ends with that job.
    """
    exempt = claim.is_reservation or (parent and not parent.is_reservation)
    limit = request.time_limit or (None if exempt else policy.usual_time_limit(claim.user))
    if limit == claim.request.time_limit:
        return claim.request
    return replace(claim.request, time_limit=limit)


def reservation_length(seconds: float | None, request: Request, policy: Policy, user: str) -> float:
    """The shorter of `--for` and `--time-limit` or, with neither, the usual length."""
    usual = min(_USUAL_RESERVATION, policy.max_reserve(user) or _USUAL_RESERVATION)
    return min(filter(None, (seconds, request.time_limit)), default=usual)


def check_reservation(seconds: float, policy: Policy) -> None:
    """Refuse a reservation that would last longer than the user's `max_reserve`."""
    limit = policy.max_reserve(current_user())
    if limit is not None and seconds > limit:
        raise Impossible(
            f"a reservation may last at most {format_duration(limit)} here",
            "ask for less, or ask an admin to raise max_reserve",
        )
