"""`admit run`, from the wait to the release."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from admit.admission.environment import no_gpu_variables
from admit.admission.fallback import CpuFallback
from admit.admission.holder import Holder
from admit.admission.limits import TimeLimit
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
from admit.model.usage import Usage
from admit.views.advice import closing_line


class Start(NamedTuple):
    """A job that may start now: on a holder's devices, or with none on the CPU."""

    holder: Holder | None
    command: Command
    environment: Mapping[str, str]
    """Without the variables of its devices."""


def run_job(
    machine: Machine, request: Request, command: Command, port: Port, means_to_nest: bool = False
) -> int:
    """Wait, run and release. Returns the status to exit with: negative for a signal."""
    context = RequestContext(original_environment() | port.variables)
    if means_to_nest:
        context.no_nest_option = None
    return supervise(machine, request, _wait(machine, request, command, context))


def supervise(
    machine: Machine, request: Request, wait: contextlib.AbstractContextManager[Start]
) -> int:
    """Start the job inside `wait`, which then leaves the queue, and see it out."""
    supervisor = Supervisor(Interrupts(), request.kill_after, machine)
    with machine:
        with wait as (holder, command, environment):
            if holder:
                holder.keep(supervisor.end)
            else:
                machine.helper.reap()
                TimeLimit(request.time_limit, supervisor.end, threading.Event())
            variables = holder.variables if holder else no_gpu_variables(environment)
            supervisor.start(command, {**environment, **variables}, holder)
        if not holder:
            return supervisor.wait().status

        machine.helper.reap()
        # The stand-in can see the job out, but it does not reclaim an idle one.
        began = time.monotonic()
        outcome = supervisor.wait(may_leave=not holder.idle_timeout)
        if supervisor.left_running:
            holder.abandon()
        else:
            holder.release(outcome.ending)
            usage, seconds = outcome.usage or Usage(), time.monotonic() - began
            if waste := closing_line(request, holder.devices, usage, seconds):
                machine.say(waste)
        if supervisor.daemons:
            machine.say(f"{supervisor.daemons} detached from the job, and has no lease from now on")
        return outcome.status


@contextlib.contextmanager
def _wait(
    machine: Machine, request: Request, command: Command, context: RequestContext
) -> Iterator[Start]:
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
            yield Start(holder, command, context.environment)
            return
    except Unavailable as refusal:  # it has left the queue, so a slow hint holds nobody up
        fix = refusal.fix or waiter.nesting_note or hints.best(waiter.entry.claim)
        raise Unavailable(refusal.cause, fix) from None
    yield Start(None, command, context.environment)
