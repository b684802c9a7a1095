"""The claim that stands for a request in the queue, and the leases that wait with it."""

import os
from collections.abc import Sequence
from dataclasses import replace

from admit.admission.request_context import RequestContext
from admit.claims.attribution import lineage, pid_namespace
from admit.gpu.visible import VISIBLE
from admit.machine.machine import Machine
from admit.model.claim import Claim, Processes, Wait
from admit.model.request import Request
from admit.util.clock import booted_at
from admit.util.ids import new_id
from admit.util.users import current_user

_LONGEST_VISIBLE_LIST = 4096


def new_claim(
    machine: Machine, request: Request, context: RequestContext, parent: Claim | None, now: float
) -> Claim:
    """The claim that will stand for the request in the queue. It has no candidates yet."""
    if request.max_used is None:
        request = replace(request, max_used=machine.settings.max_used)
    if parent:  # reports count its hours as part of the parent's
        request = replace(request, project=parent.request.project)
    job, since, count, is_offered, may_keep = context.submitted or (None, now, 1, False, True)
    return Claim(
        new_id(),
        kind=context.kind,
        user=current_user(),
        host=machine.settings.host,
        name=request.name,
        since=min(since, now),
        booted_at=booted_at(),
        request=request,
        ancestors=(*parent.ancestors, parent.id) if parent else (),
        asked_from=parent.asked_from if parent else tuple(c.id for c in context.leases_around),
        allowed=parent.allowed if parent else _storable(context.environment.get(VISIBLE)),
        token=parent.token if parent else "",
        folder=machine.folder.identity,
        namespace=machine.namespace,
        ttl=machine.settings.ttl,
        sweep=context.sweep,
        job=job,
        processes=Processes(
            pid=os.getpid(),
            holder_pid=os.getpid(),
            pid_namespace=pid_namespace(),
            own_pids=context.own_pids,
            workers_of=context.workers_of,
        ),
        wait=Wait(
            count=count,
            more_trials=context.more_trials,
            oldest_at=context.oldest_at,
            is_offered=is_offered,
            may_keep=may_keep,
        ),
    )


def _storable(visible: str | None) -> str | None:
    return visible and visible.encode("ascii", "replace").decode()[:_LONGEST_VISIBLE_LIST]


def also_holds(claim: Claim, context: RequestContext, held: Sequence[Claim]) -> tuple[str, ...]:
    """The ids of the leases that can't end until this request is met.

    They are this thread's, and those of the jobs that this process is part of. The planner needs
    them to avoid a deadlock. Another thread's lease counts too, unless it was itself taken beside a
    lease: else a program's threads could pass the queue for ever.
    """
    if context.submitted:
        return ()  # whichever job started the runner does not wait for it
    here = [
        c
        for c in held
        if c.holds_lease and c.processes.pid_namespace == claim.processes.pid_namespace
    ]
    here = [c for c in here if c.id not in claim.ancestors]
    above = set(lineage(os.getppid())) if here else set()
    of_this_thread = {lease.id for lease in context.own_leases}
    return tuple(
        c.id
        for c in here
        if c.processes.pid in above
        or c.id in of_this_thread
        or (c.processes.pid == claim.processes.pid and c.sweep is None and not c.also_holds)
    )


def blocked_leases(claim: Claim, context: RequestContext, held: Sequence[Claim]) -> tuple[str, ...]:
    """The ids of the leases that are sure to last for as long as this request waits.

    A reservation is not one: its owner can release it. Nor is a lease of another thread's, or of a
    parent program that has not passed it on.
    """
    if context.submitted:
        return ()
    around = {*claim.asked_from, *claim.ancestors, *(lease.id for lease in context.own_leases)}
    return tuple(
        c.id
        for c in held
        if c.has_process
        and (
            c.id in around
            or (c.id in claim.also_holds and c.processes.pid != c.processes.holder_pid)
        )
    )
