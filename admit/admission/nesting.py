"""A request that is made inside a lease: it draws from that lease, or with `no_nest` leaves it."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace

from admit.admission.environment import GPU_COUNT, GPU_UUIDS, with_cards_shown
from admit.admission.request_context import RequestContext
from admit.errors import BadRequest, Impossible, StoreDown
from admit.gpu.visible import VISIBLE, visible_devices
from admit.machine.machine import Machine
from admit.model.claim import LEASE, Claim
from admit.model.request import Request
from admit.util.text import Say, quoted


def find_place(
    machine: Machine, request: Request, context: RequestContext
) -> tuple[Claim | None, RequestContext]:
    """The lease that the request draws from, if any, and the context as the request must see it.

    It raises Impossible if that lease has ended.
    """
    context = replace(context, environment=with_cards_shown(context.environment))
    named = context.environment.get(LEASE, "").strip()
    enclosing = _live_lease(machine, named) if named else None
    if request.no_nest and (named or GPU_COUNT in context.environment):
        return None, _outside(machine, context, enclosing)
    if named and not enclosing:
        raise parent_has_ended(named, context)
    if enclosing and request.project.casefold() not in ("", enclosing.request.project.casefold()):
        say_once(machine.say, _other_project(enclosing, request))
    return enclosing, context


def parent_has_ended(parent_id: str, context: RequestContext) -> Impossible:
    if context.submitted:
        cause = f"its reservation {quoted(parent_id)} has ended"
        return Impossible(cause, "`admit retry` queues it for other devices")
    return Impossible(
        f"{LEASE} names {quoted(parent_id)}, which has ended",
        f"to ask afresh, run `unset {LEASE} {VISIBLE}`",
    )


def in_contradicts_no_nest() -> BadRequest:
    return BadRequest("--in and --no-nest contradict each other", "give one")


def nesting_note(parent: Claim | None, context: RequestContext) -> str:
    """Words for a nested request that may not know that it is one. Empty for any other."""
    if not parent or not context.no_nest_option or context.submitted:
        return ""
    kind = "reservation" if parent.is_reservation else "lease"
    name = f" ({parent.name})" if parent.name else ""
    return (
        f"this request is inside {kind} {parent.id}{name}, and draws from its devices; "
        f"{context.no_nest_option} asks for a card of its own"
    )


@functools.lru_cache(maxsize=2)
def say_once(say: Say, line: str) -> None:
    """Say it, unless it is one of the last two so said. A sweep or a program may ask many times."""
    say(line)


def _other_project(parent: Claim, request: Request) -> str:
    counted = (
        f"project {quoted(parent.request.project)}" if parent.request.project else "no project"
    )
    return (
        f"its hours are part of {parent.id}'s, so they count towards {counted}, "
        f"not {quoted(request.project)}"
    )


def _live_lease(machine: Machine, claim_id: str) -> Claim | None:
    """The lease with this id, which may be a booking that has yet to begin."""
    scan = machine.folder.scan()
    if found_here := scan.find(claim_id):
        return found_here
    has_ended = claim_id in scan.dead or machine.folder.calendar.get(claim_id)
    if machine.has_redis and not has_ended:  # it may be in another folder
        with contextlib.suppress(StoreDown):
            found = machine.registry.find([claim_id]).get(claim_id)
            if found and found.claim.holds_lease:
                return found.claim
    return None


def _outside(machine: Machine, context: RequestContext, enclosing: Claim | None) -> RequestContext:
    """The context with the devices that it would be allowed if no lease were around it."""
    outer = (*enclosing.ancestors, *enclosing.asked_from) if enclosing else ()
    around = [c for c in (enclosing, *(_live_lease(machine, id_) for id_ in outer)) if c]
    environment = dict(context.environment)
    environment.pop(LEASE, None)
    if VISIBLE not in environment or _lease_set_the_list(machine, environment, around):
        environment.pop(VISIBLE, None)
        if enclosing and enclosing.allowed is not None:
            environment[VISIBLE] = enclosing.allowed
    return replace(context, environment=environment, leases_around=around)


def _lease_set_the_list(
    machine: Machine, environment: dict[str, str], around: Sequence[Claim]
) -> bool:
    """Whether the visible list has only the enclosing lease's devices. Else it is the user's."""
    leased = {uuid for claim in around for uuid in claim.devices}
    leased.update(filter(None, environment.get(GPU_UUIDS, "").split(",")))
    visible = visible_devices(environment[VISIBLE], machine.probe.identify())
    return all(not leased.isdisjoint(device.uuids) for device in visible)
