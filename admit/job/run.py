"""`admit run`, from the wait to the release."""

import os
import threading
from collections.abc import Sequence

from admit.admission.asker import Asker
from admit.admission.environment import NO_GPU_VARIABLES
from admit.admission.limits import end_at_time_limit
from admit.admission.waiter import FALLBACK_COVERS, Waiter
from admit.job.command import Command, original_environment
from admit.job.foreground import Supervisor
from admit.job.signals import Interrupts
from admit.machine.machine import Machine
from admit.model.request import Request


def run_job(machine: Machine, request: Request, command: Command) -> int:
    """Returns the status to exit with: negative for a signal."""
    environment = original_environment()
    supervisor = Supervisor(command, Interrupts(), request.kill_after, machine)
    if command.hands_work_to_a_daemon:
        machine.say(
            f"warning: {os.path.basename(command.path)} hands its work to a daemon, and the lease "
            "ends when it returns; keep it in the foreground, or use `admit reserve`"
        )
    with machine:
        try:
            with Waiter(machine, request, Asker(environment)) as waiter:
                holder = waiter.wait()
                machine.say(f"{holder.claim.id} runs on {holder.describe()}")
                holder.keep(supervisor.end)
                supervisor.start(environment | holder.variables, holder)
        except FALLBACK_COVERS as error:
            if not request.fallback:
                raise
            machine.say(f"running on the CPU: {error.cause}")
            machine.helper.reap()
            end_at_time_limit(request.time_limit, supervisor.end, threading.Event())
            supervisor.start(environment | NO_GPU_VARIABLES, None)
            return supervisor.wait()[1]

        machine.helper.reap()
        ending, status = supervisor.wait()
        if supervisor.left_running:
            holder.abandon()
        else:
            holder.release(ending)
        if supervisor.daemons:
            machine.say(f"{supervisor.daemons} detached from the job, and has no lease from now on")
        return status


def default_name(words: Sequence[str]) -> str:
    """The script's or the program's name. Other arguments may be secret, and are never shown."""
    scripts = (w for w in words[:8] if w.endswith((".py", ".sh")) and "=" not in w and " " not in w)
    return os.path.basename(next(scripts, words[0]))[:100]
