"""`admit run`, from the wait to the release."""

import threading
from dataclasses import replace

from admit.admission.environment import no_gpu_variables
from admit.admission.fallback import CpuFallback
from admit.admission.holder import Holder
from admit.admission.limits import end_at_time_limit
from admit.admission.request_context import RequestContext
from admit.admission.waiter import Waiter
from admit.errors import Unavailable
from admit.job.command import Command, original_environment
from admit.job.foreground import Supervisor
from admit.job.hints import Hints
from admit.job.port import Port
from admit.job.signals import Interrupts
from admit.machine.machine import Machine
from admit.model.request import Request


def run_job(
    machine: Machine, request: Request, command: Command, means_to_nest: bool = False
) -> int:
    """Wait, run and release. Returns the status to exit with: negative for a signal."""
    environment, port = original_environment(), Port()
    environment |= port.variables
    supervisor = Supervisor(Interrupts(), request.kill_after, machine)
    context = (
        RequestContext(environment, no_nest_option=None)
        if means_to_nest
        else RequestContext(environment)
    )
    with machine:
        if not (holder := _start_on_gpus(machine, request, command, supervisor, context)):
            machine.helper.reap()
            end_at_time_limit(request.time_limit, supervisor.end, threading.Event())
            environment |= no_gpu_variables(environment)
            supervisor.start(command, environment, None)
            return supervisor.wait()[1]

        machine.helper.reap()
        # The stand-in can see the job out, but it does not reclaim an idle one.
        ending, status, _ = supervisor.wait(may_leave=not holder.idle_timeout)
        if supervisor.left_running:
            holder.abandon()
        else:
            holder.release(ending)
        if supervisor.daemons:
            machine.say(f"{supervisor.daemons} detached from the job, and has no lease from now on")
        return status


def _start_on_gpus(
    machine: Machine,
    request: Request,
    command: Command,
    supervisor: Supervisor,
    context: RequestContext,
) -> Holder | None:
    """Wait for devices and start the job on them. None if it is to run on the CPU instead."""
    hints = Hints(machine, request)

    def on_wait(line: str) -> None:
        machine.say(line)
        hints.begin(waiter.entry.claim)

    waiter = Waiter(machine, request, replace(context, on_wait=on_wait))
    try:
        with CpuFallback(request, machine.say), waiter:
            with hints:
                holder = waiter.wait()
            machine.say(
                f"{holder.claim.id} runs on {holder.describe()}{holder.pools_limit(request)}"
            )
            holder.keep(supervisor.end)
            supervisor.start(command, {**context.environment, **holder.variables}, holder)
            return holder
    except Unavailable as refusal:  # it has left the queue, so a slow hint holds nobody up
        fix = refusal.fix or waiter.nesting_note or hints.best(waiter.entry.claim)
        raise Unavailable(refusal.cause, fix) from None
    return None
